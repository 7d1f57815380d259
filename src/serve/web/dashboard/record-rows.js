// How a record looks in a table.

import { button, element, link, table } from "./dom.js";
import { count, dateTime, plural, recordId } from "./format.js";
import { recordUrl, topicUrl } from "./urls.js";

const SHORT_CHARS = 240;

// These characters would reorder the text after them, so that it reads as something else.
const inOrder = (text) => text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (it) => `\\u${it.charCodeAt(0).toString(16)}`);

// The time to lay out one run of text grows with the square of its length, so a long one comes in pieces.
function inPieces(text) {
  const pieces = text.match(/.{1,8000}/gsu) ?? [];
  return pieces.length > 1 ? pieces.map((it) => element("span.piece", it)) : pieces;
}

// Long text, of which the rest comes on request.
export function clipped(given, isWhole = false) {
  const text = inOrder(given);
  if (isWhole || text.length <= SHORT_CHARS) return element("div.text", ...inPieces(text));
  const more = button(".link", `… ${count(text.length - SHORT_CHARS)} more`, () => {
    node.replaceChildren(...inPieces(text));
    node.tabIndex = 0;
    node.focus({ preventScroll: true });
  });
  const node = element("div.text", text.slice(0, SHORT_CHARS).toWellFormed(), more);
  return node;
}

// A key or a value, whichever of its forms the API gave.
function bytes(object, name, ifAbsent, isWhole) {
  const encoded = object[`${name}_base64`];
  if (encoded) return element("div", element("span.muted", "base64"), clipped(encoded, isWhole));
  const text = object[name];
  return text ? clipped(text, isWhole) : element("span.muted", text === "" ? "empty" : ifAbsent);
}

export function timeCell({ timestamp }) {
  return element("time", { title: new Date(timestamp).toString() }, dateTime(timestamp));
}

// A key leads to the other records that have it.
export function keyCell(topic, record) {
  const isSearchable = record.key && record.key.length <= SHORT_CHARS;
  return isSearchable ? link(topicUrl(topic, { key: record.key }), inOrder(record.key)) : bytes(record, "key", "no key");
}

export function valueCell(record, isWhole = false) {
  const header = (it) => element("div.header", element("span.muted", it.name), bytes(it, "value", "null"));
  const summary = element("summary", plural(record.headers.length, "header"));
  return [
    bytes(record, "value", "tombstone", isWhole),
    record.headers.length > 0 && element("details", { open: isWhole }, summary, ...record.headers.map(header)),
  ];
}

export function recordTable({ name, log }) {
  const rows = table("#records.log", { id: "Record", time: "Time", key: "Key", value: "Value" });
  const records = new WeakMap();
  return {
    node: rows.node,
    body: rows.body,
    row(record, isWhole) {
      const id = link(recordUrl(name, record, log), recordId(record));
      const row = rows.row(id, timeCell(record), keyCell(name, record), valueCell(record, isWhole));
      records.set(row, record);
      return row;
    },
    recordOf: (row) => records.get(row),
    records: () => [...rows.body.rows].flatMap((row) => records.get(row) ?? []),
    remark: (text) => element("tr.remark", element("td.warn", { colSpan: 4 }, text)),
  };
}
