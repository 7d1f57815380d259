// The record browser: a page of one partition, or a live tail of them all. Newest first.

import { call, curl, events, topicPath } from "./api.js";
import { byId, count, element, recordRow } from "./view.js";

const PAGE = 20;
const TAIL_ROWS = 100;
const RECONNECT_MS = 1000;

const [rows, partition, offset] = [byId("records"), byId("partition"), byId("offset")];

let topics = [];
let topic;
let isReadOnly = false;
let page = { from: 0, next: 0 };
// Aborts the tail, while there is one.
let tail;
// Counts loads, so that a late answer cannot replace a newer one.
let loads = 0;
let isLoading = false;

export const browsed = () => topic?.name;
const bounds = () => topic.offsets[partition.value];

function note(...children) {
  byId("records-note").replaceChildren(...children);
  byId("records-note").hidden = children.length === 0;
}

function noteEmpty() {
  if (topic.offsets.some((it) => it.end > it.earliest)) return note("No records here. Try another partition or offset.");
  const advice = element("pre", curl("POST", `${topicPath(topic.name)}/records`, "hello"));
  note("This topic has no records.", ...(isReadOnly ? [] : [" To publish one:", advice]));
}

function enableControls() {
  partition.disabled = offset.disabled = Boolean(tail);
  byId("older").disabled = Boolean(tail) || page.from <= bounds().earliest;
  byId("newer").disabled = Boolean(tail) || page.next >= bounds().end;
  byId("tail").ariaPressed = Boolean(tail);
}

async function loadPage() {
  const [{ earliest, end }, number, load] = [bounds(), partition.value, ++loads];
  const from = Math.min(end, Math.max(earliest, offset.value ? Math.floor(offset.valueAsNumber) : end - PAGE));
  const path = `${topicPath(topic.name)}/partitions/${number}/records?offset=${from}&max=${PAGE}`;
  isLoading = true;
  const { records = [], next = from, error } = await call("GET", path).catch((error) => ({ error }));
  if (load !== loads) return;
  isLoading = false;
  page = { from, next };
  rows.replaceChildren(...records.reverse().map((it) => recordRow(`p${number}:${it.offset}`, it)));
  if (error) note(error.message);
  else if (records.length === 0) noteEmpty();
  else note();
  enableControls();
}

function eventRow({ event, data }) {
  const it = JSON.parse(data);
  if (!event) return recordRow(`p${it.partition}:${it.offset}`, it);
  const gap = `${count(it.to - it.from)} records of partition ${it.partition} were evicted before they could be shown`;
  const text = { gap, reset: `Starting over: ${it.reason}` }[event] ?? it.error;
  return element("tr", Object.assign(element("td.warn", text), { colSpan: 4 }));
}

async function follow(signal) {
  // Drawn once a frame, and only the newest, so that a busy topic cannot freeze the page.
  let waiting = [];
  const draw = () => {
    if (signal.aborted) return;
    rows.prepend(...waiting.splice(0).slice(-TAIL_ROWS).reverse().map(eventRow));
    while (rows.children.length > TAIL_ROWS) rows.lastChild.remove();
    note();
  };
  for (let lastId = ""; !signal.aborted; await new Promise((wake) => setTimeout(wake, RECONNECT_MS))) {
    try {
      for await (const event of events(`${topicPath(topic.name)}/events?last_event_id=${lastId}`, signal)) {
        lastId = event.id ?? lastId;
        if (event.id && !event.data) note(...(rows.firstChild ? [] : ["Waiting for new records on every partition…"]));
        if (event.data && waiting.push(event) === 1) requestAnimationFrame(draw);
        if (waiting.length > 2 * TAIL_ROWS) waiting = waiting.slice(-TAIL_ROWS);
      }
    } catch (error) {
      if (!signal.aborted) note(`The tail was cut off: ${error.message}. Trying again.`);
    }
  }
}

function restart(isTailing) {
  tail?.abort();
  tail = isTailing ? new AbortController() : undefined;
  enableControls();
  if (!tail) return loadPage();
  loads += 1;
  rows.replaceChildren();
  note();
  follow(tail.signal);
}

export function browse(name) {
  topic = topics.find((it) => it.name === name);
  byId("records-of").textContent = `of ${name}`;
  partition.replaceChildren(...topic.offsets.map((it) => new Option(it.partition)));
  partition.value = topic.offsets.find((it) => it.end > it.earliest)?.partition ?? 0;
  offset.value = "";
  restart(Boolean(tail));
}

export function showRecords(overview) {
  ({ topics, read_only: isReadOnly } = overview);
  const [before, same] = [topic, topics.find((it) => it.name === browsed())];
  if (topics.length === 0) {
    tail?.abort();
    topic = tail = undefined;
  } else if (!same || same.partitions !== before.partitions) {
    browse((same ?? topics[0]).name);
  } else {
    topic = same;
    enableControls();
    // A page that is being read stays still, but an empty one shows the first records to arrive.
    const hasGrown = topic.offsets.some((it, number) => it.end !== before.offsets[number].end);
    if (!hasGrown || tail || isLoading || rows.firstChild) return;
    if (before.offsets.every((it) => it.end === it.earliest)) browse(topic.name);
    else loadPage();
  }
}

function turnTo(from) {
  offset.value = from;
  loadPage();
}

partition.onchange = () => turnTo("");
offset.onchange = loadPage;
byId("older").onclick = () => turnTo(Math.max(bounds().earliest, page.from - PAGE));
byId("newer").onclick = () => turnTo(page.next);
byId("tail").onclick = () => restart(!tail);
