"""Draws docs/performance.svg from the table in docs/performance.md. Run it from the root."""

import re
from pathlib import Path

# A label, the table's key, and which of that row's figures to take.
BARS: list[tuple[str, str, int]] = [
    ("partix, batches of 500", "batch_vs_broadcast", 0),
    ("partix, batches, four groups", "fanout4_vs_broadcast", 0),
    ("partix, a record at a time", "record_vs_broadcast", 0),
    ("memory copy", "batch_vs_memory_copy", 1),
    ("crossbeam-channel", "batch_vs_crossbeam", 1),
    ("tokio broadcast", "batch_vs_broadcast", 1),
    ("tokio broadcast, four receivers", "fanout4_vs_broadcast", 1),
    ("actix-broker", "batch_vs_actix_broker", 1),
    ("Redis Streams", "batch_vs_redis_streams", 1),
]
ROW_HEIGHT = 26
LABEL_WIDTH = 220
BAR_WIDTH = 400


def median(table: str, key: str, nth: int) -> str:
    row = next(line for line in table.splitlines() if line.startswith(f"| `{key}`"))
    figures: list[str] = re.findall(r"([\d.]+) M/s", row)
    return figures[nth]


def draw(bars: list[tuple[str, str]]) -> str:
    longest = max(float(rate) for _, rate in bars)
    height = ROW_HEIGHT * (len(bars) + 2)
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="690" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1c2030">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-weight="bold">Millions of 100-byte records a second</text>',
    ]
    for row, (label, rate) in enumerate(bars):
        top, width = ROW_HEIGHT * row + 38, round(BAR_WIDTH * float(rate) / longest, 1)
        colour = "#4f5fe0" if label.startswith("partix") else "#aab0c0"
        shapes += [
            f'<text x="{LABEL_WIDTH - 8}" y="{top + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{width}" height="18" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + width + 6:.1f}" y="{top + 14}">{rate}</text>',
        ]
    return "\n".join([*shapes, "</svg>\n"])


if __name__ == "__main__":
    page = Path("docs/performance.md").read_text()
    bars = [(label, median(page, key, nth)) for label, key, nth in BARS]
    Path("docs/performance.svg").write_text(draw(bars))
