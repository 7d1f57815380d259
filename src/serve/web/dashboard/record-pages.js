// A topic's records, newest first: all of them, those that a search finds, or those from one record back.
//
// Rows are only ever added, each page where the server's cursor says that the last one ended. So
// neither large values nor holes in the offsets can cause a skip or a repeat.

import { Failure, curl, readPatiently, topicPath } from "./api.js";
import { button, element, patch } from "./dom.js";
import { count, plural, recordId, sentence, sum, upTo } from "./format.js";
import { recordTable } from "./record-rows.js";
import { withQuery } from "./urls.js";

const PAGE = 25;
// A search that has found too little after this many steps asks whether to go on.
const MOST_STEPS = 8;

function whyMissing(topic, { partition, offset }) {
  const { earliest, end } = topic.offsets[partition];
  if (offset < earliest) return `it was evicted, and the partition now begins at ${earliest}`;
  if (offset >= end) return `the partition ends at ${end}`;
  return "it was compacted away, or the offset belongs to a transaction's marker or to an aborted record";
}

export function recordPages(firstTopic, route, signal) {
  const { key, text, partition } = route;
  const path = topicPath(firstTopic.name);
  const isSearch = key !== null || text !== null;
  const isOfOldLog = route.log !== null && route.log !== firstTopic.log;
  const marked = isOfOldLog ? null : route.offset;

  const rows = recordTable(firstTopic);
  const [warning, note] = [element("p#records-warning.strip.warn"), element("div#records-note", { role: "status" })];
  const newer = button("#newer.strip", "", () => load(marked === null ? loadNewest : loadNewer));
  const older = button("#older", "", () => load(loadOlder));
  let topic = firstTopic;
  let isLoading = false;
  // Where the next older page begins, or null before the first and after the last.
  let cursor = null;
  let searched = 0;
  // For each partition, the offset from which its records are newer than the rows.
  let newerFrom = null;

  const read = (below, query) =>
    readPatiently(withQuery(`${path}/${below}`, query), signal, (failure) => {
      patch(note, element("span.bad", `The records could not be loaded: ${failure.message}. Trying again…`));
    });

  function newerCount() {
    if (!newerFrom) return 0;
    const shown = topic.offsets.filter((it) => partition === null || it.partition === partition);
    return sum(shown, (it) => Math.max(0, it.end - Math.max(it.earliest, newerFrom[it.partition] ?? 0)));
  }

  function addOlder(record) {
    const row = rows.row(record, record.offset === marked);
    if (record.offset === marked) row.ariaCurrent = "true";
    rows.body.append(row);
    newerFrom[record.partition] = Math.max(newerFrom[record.partition] ?? 0, record.offset + 1);
  }

  async function loadOlder() {
    const wanted = rows.body.rows.length + PAGE;
    const before = marked === null ? null : marked + 1;
    for (let step = 0; step < MOST_STEPS && rows.body.rows.length < wanted; step += 1) {
      const page = await read("search", { key, text, partition, before, cursor, max: wanted - rows.body.rows.length });
      if (page.log !== topic.log) throw new Failure("the topic has been replaced", 409);
      page.records.forEach(addOlder);
      ({ cursor } = page);
      searched += page.searched;
      if (cursor === null) return;
      if (isSearch) patch(note, `Searching… ${plural(searched, "record")} so far.`);
    }
  }

  async function loadNewest() {
    ({ offsets: newerFrom } = await read("offsets", { at: "latest" }));
    [cursor, searched] = [null, 0];
    rows.body.replaceChildren();
    await loadOlder();
  }

  async function loadMarked() {
    newerFrom = { [partition]: Math.min(marked + 1, topic.offsets[partition]?.end ?? 0) };
    await loadOlder();
    const row = rows.body.querySelector("[aria-current]");
    if (!row) patch(warning, `There is no record ${recordId(route)}: ${whyMissing(topic, route)}.`);
    (row ?? warning).scrollIntoView({ block: "center" });
    row?.querySelector("a").focus({ preventScroll: true });
  }

  async function loadNewer() {
    const offset = Math.max(newerFrom[partition], topic.offsets[partition].earliest);
    const page = await read(`partitions/${partition}/records`, { offset, max: PAGE });
    const evicted = offset - newerFrom[partition];
    if (evicted > 0) rows.body.prepend(rows.remark(`${plural(evicted, "record")} evicted`));
    for (const record of page.records) rows.body.prepend(rows.row({ ...record, partition }));
    newerFrom[partition] = page.next;
  }

  function summary() {
    const found = rows.body.rows.length;
    if (isSearch) {
      const extent = cursor === null ? "all" : "the newest";
      return [`Found ${found > 0 ? count(found) : "none"} in ${extent} ${plural(searched, "record")}.`];
    }
    if (cursor !== null) return [];
    if (found > 0) return ["There are no older records."];
    if (marked !== null || topic.offsets.some((it) => it.end > it.earliest)) return ["No records here."];
    const advice = element("div.writes", "To publish one:", element("pre", curl("POST", `${path}/records`, "hello")));
    return ["This topic has no records.", advice];
  }

  // One load runs at a time, since each begins where the last ended.
  async function load(what) {
    if (isLoading) return;
    isLoading = true;
    patch(note, isSearch ? "Searching…" : "Loading…");
    try {
      await what();
      patch(note, ...summary());
    } catch (failure) {
      if (!(failure instanceof Failure)) throw failure;
      patch(note, element("span.bad", sentence(failure.message)));
    }
    isLoading = false;
    showButtons();
  }

  function showButtons() {
    const waiting = newerCount();
    const offer = isSearch ? "Search again" : marked === null ? "Show the newest" : "Show the next";
    patch(newer, `${upTo(topic)}${count(waiting)} newer · ${offer}`);
    patch(older, isSearch ? "Search further back" : "Show older");
    newer.hidden = waiting === 0;
    older.hidden = cursor === null;
  }

  // Rows that are being read stay still, but an empty table shows the first records to arrive.
  function update(latest) {
    topic = latest;
    if (isLoading) return;
    if (!isSearch && marked === null && rows.body.rows.length === 0 && newerCount() > 0) load(loadNewest);
    else showButtons();
  }

  if (isOfOldLog) patch(warning, `${recordId(route)} was a record of an earlier topic of this name, and is gone.`);
  showButtons();
  load(marked === null ? loadNewest : loadMarked);
  return { node: element("div.card", warning, newer, rows.node, element("div.foot", note, older)), update };
}
