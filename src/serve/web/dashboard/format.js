// Numbers and times as people read them.

const NUMBERS = new Intl.NumberFormat();
const SPANS = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000]];

export const sum = (items, value) => items.reduce((total, item, place) => total + value(item, place), 0);
export const count = (number) => NUMBERS.format(Math.round(number));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole > 0 ? Math.min(100, Math.floor((100 * part) / whole)) : 0}%`;
export const isOnDisk = (topic) => topic.storage === "disk";
export const recordId = ({ partition, offset }) => `p${partition}:${offset}`;

export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// The server's messages are clauses, with no capital and no full stop.
export const sentence = (clause) => capitalised(clause) + (/[.?!]$/.test(clause) ? "" : ".");

// Offsets count records exactly, unless compaction or Kafka's transactions have left holes in them.
export const upTo = (topic) => (topic.compact || isOnDisk(topic) ? "up to " : "");

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const scaled = bytes / 1024 ** power;
  return `${+scaled.toFixed(scaled < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(ms) {
  const [unit, length] = SPANS.find(([, length]) => ms >= 2 * length) ?? ["s", 1000];
  return `${count(Math.floor(Math.max(0, ms) / length))} ${unit}`;
}

export function dueText(due, now) {
  // Less than a second would read as "0 s".
  const span = duration(Math.max(1000, Math.abs(due - now)));
  return due > now ? `in ${span}` : `overdue by ${span}`;
}

// "2026-01-31 09:05:00", in the browser's time zone. A record's timestamp may be no date at all.
export function dateTime(ms) {
  const local = new Date(ms - 60_000 * new Date(ms).getTimezoneOffset());
  return Number.isNaN(local.getTime()) ? `${ms} ms` : local.toISOString().slice(0, -5).replace("T", " ");
}
