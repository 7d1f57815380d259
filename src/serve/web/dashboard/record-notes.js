// What the page says about a list of records.

import { curl, topicPath } from "./api.js";
import { element, link } from "./dom.js";
import { count, plural, recordId } from "./format.js";
import { topicUrl } from "./urls.js";

const ORDER_DOUBTS = {
  tie: "Records of the same millisecond in different partitions have no known order.",
  disorder:
    "Some timestamps are out of order. Each partition is shown as it was stored; between them the order is a guess.",
};

export const isSearch = (route) => route.key !== null || route.text !== null;

export function heldNote(places) {
  if (places.length === 0) return "";
  const others = places.length > 1 ? `, and the ends of ${plural(places.length - 1, "more partition")}` : "";
  return `An open transaction hides ${recordId(places[0])} and all after it${others}.`;
}

// `readUpTo` is where the readable records of its partition ended when it was looked for.
export function whyMissing(topic, { partition, offset }, readUpTo) {
  const { earliest, end } = topic.offsets[partition];
  if (offset < earliest) return `it was evicted, and the partition now begins at ${earliest}`;
  if (offset >= end) return `the partition ends at ${end}`;
  if (offset >= readUpTo) return "it could not be read yet";
  return "it was compacted away, or the offset belongs to a transaction's marker or to an aborted record";
}

// Why the order of these records, newest first, may not be the one they were stored in.
export function orderDoubt(records, isDisordered) {
  if (isDisordered) return ORDER_DOUBTS.disorder;
  const neighbours = records.slice(1).map((record, place) => [records[place], record]);
  if (neighbours.some(([above, below]) => above.timestamp < below.timestamp)) return ORDER_DOUBTS.disorder;
  const isTie = ([above, below]) => above.timestamp === below.timestamp && above.partition !== below.partition;
  return neighbours.some(isTie) && ORDER_DOUBTS.tie;
}

// The same search for the text as it was typed, with the spaces at its ends.
export function asTypedUrl({ topic, partition, key, typed }) {
  return topicUrl(topic, { partition, [key === null ? "text" : "key"]: typed });
}

export function trimNote(route) {
  if (route.typed === null || !isSearch(route)) return [];
  return ["The spaces around the text were left out. ", link(asTypedUrl(route), "Search with them")];
}

function searchSummary({ topic, partition, key, text, typed }, { found, searched, isWhole }) {
  const whole = searched === 1 ? "the" : "all";
  const extent = `${isWhole ? whole : "the newest"} ${plural(searched, "record")}`;
  const result = `Found ${found > 0 ? count(found) : "none"} in ${extent}`;
  if (partition === null) return [`${result}.`];
  return [`${result} of partition ${partition}. `, link(topicUrl(topic, { key, text, typed }), "Search all partitions")];
}

// The words under the rows. `isWhole` means that there is no older page.
export function summary(topic, route, extent) {
  if (isSearch(route)) return searchSummary(route, extent);
  if (!extent.isWhole) return [];
  if (extent.found > 0) return ["There are no older records."];
  if (topic.offsets.some((it) => it.end > it.earliest)) return ["No records here."];
  const command = curl("POST", `${topicPath(topic.name)}/records`, "hello");
  return ["This topic has no records.", element("div.writes", "To publish one:", element("pre", command))];
}
