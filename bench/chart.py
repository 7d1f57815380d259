"""Draws docs/performance.svg from the table in bench/README.md. Run it from the root."""

from pathlib import Path

# A label, and the table's key. Rows may come from different runs, so only ratios compare.
BARS: list[tuple[str, str]] = [
    ("partix, a handler for batches", "keyed_batch_vs_mpsc"),
    ("partix, a handler for each record", "keyed_record_vs_mpsc"),
    ("partix, with concurrency 64", "concurrent_record_vs_mpsc"),
    ("partix, with 100 partitions", "hundred_partitions_vs_mpsc"),
    ("partix, awaited from another thread", "awaited_across_threads_vs_mpsc"),
]
ROW_HEIGHT = 26
LABEL_WIDTH = 260
BAR_WIDTH = 370


def ratio(table: str, key: str) -> float:
    row = next(line for line in table.splitlines() if line.startswith(f"| `{key}`"))
    return float(row.split("|")[2])


def draw(bars: list[tuple[str, float]]) -> str:
    longest = max(rate for _, rate in bars)
    height = ROW_HEIGHT * (len(bars) + 2)
    style = 'font-family="sans-serif" font-size="13" fill="#1c2030"'
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="690" height="{height}" {style}>',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-weight="bold">Keyed records a second, where mpsc is 1</text>',
    ]
    for row, (label, rate) in enumerate(bars):
        top, width = ROW_HEIGHT * row + 38, round(BAR_WIDTH * rate / longest, 1)
        colour = "#4f5fe0" if label.startswith("partix") else "#aab0c0"
        shapes += [
            f'<text x="{LABEL_WIDTH - 8}" y="{top + 14}" text-anchor="end">{label}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{width}" height="18" fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + width + 6:.1f}" y="{top + 14}">{rate:.2f}</text>',
        ]
    return "\n".join([*shapes, "</svg>\n"])


if __name__ == "__main__":
    page = Path("bench/README.md").read_text()
    bars = [(label, ratio(page, key)) for label, key in BARS]
    Path("docs/performance.svg").write_text(draw([("mpsc", 1.0), *bars]))
