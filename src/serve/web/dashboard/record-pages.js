// A topic's records, newest first: all of them, those that a search finds, or those from one record back.
//
// Rows are only ever added, each page where the server's cursor says that the last one ended. So
// neither large values nor holes in the offsets can cause a skip or a repeat.

import { Failure, bookmark, readPatiently, topicPath } from "./api.js";
import { button, element, patch } from "./dom.js";
import { count, plural, recordId, sentence, sum, upTo } from "./format.js";
import { rememberedHere } from "./history.js";
import { MOST_COUNTED, countFinds, isHeldBack, noFinds } from "./record-finds.js";
import { asTypedUrl, heldNote, isSearch, orderDoubt, summary, trimNote, whyMissing } from "./record-notes.js";
import { recordTable } from "./record-rows.js";
import { withQuery } from "./urls.js";

const PAGE = 25;
// A search that has found too little after this many steps asks whether to go on.
const MOST_STEPS = 8;

const nothingLoaded = (topic) => ({
  rows: recordTable(topic),
  // Whether the first page has come.
  isBegun: false,
  // Where the next older page begins, or null after the last.
  cursor: null,
  searched: 0,
  // Whether the server saw timestamps out of order, in records that may not be shown.
  isDisordered: false,
  // For each partition, the offset from which its records are newer than the rows.
  newerFrom: null,
  // What a search would find among those.
  finds: null,
  // Where open transactions hid the rest of a partition, while they last.
  held: [],
});

export function recordPages(firstTopic, route, signal, onRows) {
  const { key, text, partition } = route;
  const question = { key, text, partition };
  const isOfOldLog = route.log !== null && route.log !== firstTopic.log;
  const marked = isOfOldLog ? null : route.offset;

  const kept = rememberedHere(`pages of ${firstTopic.log}`, nothingLoaded(firstTopic));
  const { rows } = kept;
  const [warning, note] = [element("p#records-warning.strip.warn"), element("div#records-note", { role: "status" })];
  const [order, held] = [element("p#records-order.strip.muted.small"), element("p#records-held.strip.muted.small")];
  const newer = button("#newer.strip", "", () => load(marked === null ? loadNewest : loadNewer));
  const older = button("#older", "", () => load(loadOlder));
  let topic = firstTopic;
  let [isLoading, isChecking] = [false, false];

  const markedRow = () => rows.body.querySelector("[aria-current]");
  const read = (below, query) =>
    readPatiently(withQuery(`${topicPath(topic.name)}/${below}`, query), signal, (failure) => {
      patch(note, element("span.bad", `The records could not be loaded: ${failure.message}. Trying again…`));
    });

  function newerCount() {
    if (!kept.newerFrom) return 0;
    if (isSearch(route)) return kept.finds.count;
    const hidden = new Set(kept.held.map((it) => it.partition));
    const asked = topic.offsets.filter((it) => partition === null || it.partition === partition);
    const shown = asked.filter((it) => !hidden.has(it.partition));
    return sum(shown, (it) => Math.max(0, it.end - Math.max(it.earliest, kept.newerFrom[it.partition] ?? 0)));
  }

  function addOlder(record) {
    const row = rows.row(record, record.offset === marked);
    if (record.offset === marked) row.ariaCurrent = "true";
    rows.body.append(row);
  }

  // What is hidden now will be newer than the rows once it can be read.
  function hold(place) {
    kept.held = [...kept.held.filter((it) => it.partition !== place.partition), place];
    kept.newerFrom[place.partition] = kept.finds.upTo[place.partition] = place.offset;
  }

  async function loadOlder() {
    const wanted = rows.body.rows.length + PAGE;
    for (let step = 0; step < MOST_STEPS && rows.body.rows.length < wanted; step += 1) {
      const page = await read("search", { ...question, cursor: kept.cursor, max: wanted - rows.body.rows.length });
      page.records.forEach(addOlder);
      page.held_back.forEach(hold);
      kept.isDisordered ||= page.disordered;
      Object.assign(kept, { cursor: page.cursor, searched: kept.searched + page.searched });
      if (kept.cursor === null) return;
      if (isSearch(route)) patch(note, `Searching… ${plural(kept.searched, "record")} so far.`);
    }
  }

  // Every record is either below these offsets, and so in some page, or is newer.
  async function beginBelow(offsets) {
    const cursor = bookmark(topic.log, offsets);
    Object.assign(kept, { isBegun: false, cursor, searched: 0, newerFrom: offsets, finds: noFinds(offsets), held: [] });
    kept.isDisordered = false;
    rows.body.replaceChildren();
    await loadOlder();
    kept.isBegun = true;
  }

  async function loadNewest() {
    await beginBelow((await read("offsets", { at: "latest" })).offsets);
  }

  async function loadMarked() {
    const { offsets } = await read("offsets", { at: "latest" });
    await beginBelow(offsets.map((end) => Math.min(marked + 1, end)));
    showNotes();
    (markedRow() ?? warning).scrollIntoView({ block: "center" });
    markedRow()?.querySelector("a").focus({ preventScroll: true });
  }

  async function loadNewer() {
    const offset = Math.max(kept.newerFrom[partition], topic.offsets[partition].earliest);
    const page = await read(`partitions/${partition}/records`, { offset, max: PAGE });
    const evicted = offset - kept.newerFrom[partition];
    if (evicted > 0) rows.body.prepend(rows.remark(`${plural(evicted, "record")} evicted`));
    for (const record of page.records) rows.body.prepend(rows.row({ ...record, partition }));
    kept.newerFrom[partition] = page.next;
  }

  // The spaces may be a part of the key after all. If they find nothing either, they stay left out.
  async function isFoundOnlyAsTyped() {
    if (route.typed === null || !isSearch(route) || kept.cursor !== null || rows.body.rows.length > 0) return false;
    const asTyped = { partition, [key === null ? "text" : "key"]: route.typed, max: 1 };
    for (let cursor; cursor !== null; ) {
      const page = await read("search", { ...asTyped, cursor });
      if (page.records.length > 0) return true;
      cursor = page.cursor;
    }
    return false;
  }

  function showNotes() {
    const [found, isWhole] = [rows.body.rows.length, kept.cursor === null];
    if (marked !== null) {
      const isShown = rows.records().some((it) => it.offset === marked);
      const why = whyMissing(topic, route, kept.newerFrom[partition]);
      patch(warning, !isShown && `There is no record ${recordId(route)}: ${why}.`);
    }
    patch(order, partition === null && topic.partitions > 1 && orderDoubt(rows.records(), kept.isDisordered));
    patch(note, ...summary(topic, route, { found, searched: kept.searched, isWhole }));
  }

  // One load runs at a time, since each begins where the last ended.
  async function load(what) {
    if (isLoading) return;
    isLoading = true;
    patch(note, isSearch(route) ? "Searching…" : "Loading…");
    try {
      await what();
      if (await isFoundOnlyAsTyped()) return location.replace(asTypedUrl(route));
      showNotes();
      onRows();
    } catch (failure) {
      if (!(failure instanceof Failure)) throw failure;
      patch(note, element("span.bad", sentence(failure.message)));
    }
    isLoading = false;
    showButtons();
  }

  function showButtons() {
    const waiting = newerCount();
    const orMore = waiting < MOST_COUNTED ? "" : " or more";
    if (isSearch(route)) patch(newer, `${count(waiting)}${orMore} newer · Search again`);
    else patch(newer, `${upTo(topic)}${count(waiting)} newer · Show the ${marked === null ? "newest" : "next"}`);
    patch(older, isSearch(route) ? "Search further back" : "Show older");
    patch(held, heldNote(kept.held));
    newer.hidden = waiting === 0;
    older.hidden = !kept.isBegun || kept.cursor === null;
  }

  async function checkForNewer() {
    isChecking = true;
    for (const place of kept.held) {
      if (!(await isHeldBack(topic, place, signal))) kept.held = kept.held.filter((it) => it !== place);
    }
    if (isSearch(route)) await countFinds(kept.finds, topic, question, signal);
    isChecking = false;
    if (!isLoading) showButtons();
  }

  // Rows that are being read stay still, but an empty table shows the first records to arrive.
  function update(latest) {
    topic = latest;
    if (isLoading || !kept.isBegun) return;
    if (!isSearch(route) && marked === null && rows.body.rows.length === 0 && newerCount() > 0) load(loadNewest);
    else if (!isChecking) checkForNewer();
  }

  // The key that the rows are about, as a record has it, if there is one.
  function subject() {
    const record = markedRow() ? rows.recordOf(markedRow()) : { key };
    return (record.key ?? record.key_base64 ?? null) === null ? null : record;
  }

  if (isOfOldLog) patch(warning, `${recordId(route)} was a record of an earlier topic of this name, and is gone.`);
  showButtons();
  if (kept.isBegun) showNotes();
  else load(marked === null ? loadNewest : loadMarked);
  const trimmed = element("p#records-trimmed.strip.muted", ...trimNote(route));
  const foot = element("div.foot", note, older);
  return { node: element("div.card", warning, trimmed, newer, held, order, rows.node, foot), update, subject };
}
