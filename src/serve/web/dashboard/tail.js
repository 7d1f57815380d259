// A live tail of all a topic's partitions.
//
// Every record that arrives is in a row, waits for one, or is counted and can be paged back to. The
// stream goes on during a pause, so those counts are of records and hold where the offsets have holes.

import { Failure, bookmark, read, topicPath } from "./api.js";
import { badge, button, element, link, patch } from "./dom.js";
import { count, plural, sentence, sum, upTo } from "./format.js";
import { rememberedHere } from "./history.js";
import { recordTable } from "./record-rows.js";
import { follow } from "./tail-stream.js";
import { topicUrl, withQuery } from "./urls.js";

const MOST_ROWS = 200;
const PAGE = 100;
const DRAW_MS = 100;

const RESTARTS = {
  replaced: "The server restarted, or the topic was made again. The tail goes on from the start of the new log.",
  "cut short": "The log was cut short, so the rows were cleared and the tail began again from now.",
};

// What the tail has had of one log, from the offsets `began` on.
function intake(name, { log, offsets: began, restart }) {
  return {
    log,
    began,
    restart,
    rows: recordTable({ name, log }),
    // The newest of the records that have no row yet.
    waiting: [],
    // For each partition, the offset below which records have lost their row, and below which they
    // have lost their place among those waiting.
    shownFrom: [...began],
    waitingFrom: [...began],
    received: 0,
    drawnUpTo: 0,
    evicted: restart === "replaced" ? sum(began, Number) : 0,
  };
}

// Partitions can be added, so the list may have to grow.
function raise(offsets, partition, offset) {
  while (offsets.length <= partition) offsets.push(0);
  offsets[partition] = Math.max(offsets[partition], offset);
}

function receive(seen, record) {
  seen.received += 1;
  if (seen.waiting.push(record) <= MOST_ROWS) return;
  const { partition, offset } = seen.waiting.shift();
  raise(seen.waitingFrom, partition, offset + 1);
}

function drawWaiting(seen) {
  const { rows, waiting, shownFrom } = seen;
  rows.body.prepend(...waiting.splice(0).reverse().map((it) => rows.row(it)));
  for (const row of [...rows.body.rows].slice(MOST_ROWS)) {
    const { partition, offset } = rows.recordOf(row);
    raise(shownFrom, partition, offset + 1);
    row.remove();
  }
  seen.waitingFrom.forEach((offset, partition) => raise(shownFrom, partition, offset));
  seen.waitingFrom = [];
  seen.drawnUpTo = seen.received;
}

const hasEarlier = ({ shownFrom, began }) => shownFrom.some((offset, partition) => offset > (began[partition] ?? 0));

async function addEarlier(name, seen, signal) {
  const query = { cursor: bookmark(seen.log, seen.shownFrom), since: bookmark(seen.log, seen.began), max: PAGE };
  const page = await read(withQuery(`${topicPath(name)}/search`, query), signal);
  seen.rows.body.append(...page.records.map((it) => seen.rows.row(it)));
  for (const { partition, offset } of page.records) seen.shownFrom[partition] = offset;
  if (page.cursor === null) seen.shownFrom = [...seen.began];
}

function warnings({ restart, evicted }) {
  const lost = evicted > 0 && `${plural(evicted, "record")} went from the log before the tail could read them.`;
  return [RESTARTS[restart], lost].filter(Boolean).join(" ");
}

function footnote(name, seen) {
  const unshown = seen.drawnUpTo - seen.rows.body.rows.length;
  if (unshown <= 0) return [];
  const fate = hasEarlier(seen) ? "not shown" : "no longer in the log";
  return [`${plural(unshown, "earlier record")} ${fate}. `, link(topicUrl(name), "Browse the topic")];
}

export function recordTail(firstTopic, _route, signal) {
  const { name } = firstTopic;
  const kept = rememberedHere("tail", { lastId: null, isPaused: false, seen: null });
  const [status, warning] = [element("span#tail-status.controls"), element("p#records-warning.strip.warn")];
  const note = element("div#records-note");
  const pause = button("#pause", "Pause", () => setPaused(!kept.isPaused));
  const earlier = button("#older", "Show earlier", pageBack);
  let table = (kept.seen?.rows ?? recordTable(firstTopic)).node;
  let [topic, isDrawDue] = [firstTopic, false];
  // What stops the request for earlier records, and why the last one failed.
  let [paging, pagingTrouble] = [null, null];

  function setPaused(isPaused) {
    paging?.abort();
    [kept.isPaused, pagingTrouble] = [isPaused, null];
    draw();
  }

  // It pauses, since each new row would push an earlier one out again.
  async function pageBack() {
    setPaused(true);
    paging = new AbortController();
    const stop = AbortSignal.any([signal, paging.signal]);
    await addEarlier(name, kept.seen, stop).catch((failure) => {
      if (!(failure instanceof Failure)) throw failure;
      if (!stop.aborted) pagingTrouble = `Earlier records could not be loaded: ${failure.message}.`;
    });
    draw();
  }

  function onStart(start) {
    paging?.abort();
    [kept.seen, pagingTrouble] = [intake(name, start), null];
    table.replaceWith(kept.seen.rows.node);
    table = kept.seen.rows.node;
  }

  function onEvent(event, content) {
    if (event === "message") receive(kept.seen, content);
    else if (event === "gap") kept.seen.evicted += content.to - content.from;
  }

  // However busy the topic is, the page is drawn only so often.
  function drawSoon() {
    if (!isDrawDue) setTimeout(draw, DRAW_MS);
    isDrawDue = true;
  }

  function showStatus() {
    const { received = 0, drawnUpTo = 0 } = kept.seen ?? {};
    const state = !stream.isOpen ? "connecting" : kept.isPaused ? "paused" : "following";
    const tone = state === "following" ? "good" : "warn";
    const facts = [
      `${count(received)} received`,
      kept.isPaused && `${count(received - drawnUpTo)} waiting`,
      stream.behind > 0 && `${upTo(topic)}${count(stream.behind)} not yet received`,
    ];
    const trouble = stream.trouble && element("span.bad", `The tail was cut off. ${sentence(stream.trouble)}`);
    patch(status, badge(state, `state.${tone}`), element("span", facts.filter(Boolean).join(" · ")), trouble);
    patch(pause, kept.isPaused ? "Resume" : "Pause");
  }

  function draw() {
    const { seen, isPaused } = kept;
    isDrawDue = false;
    if (signal.aborted) return;
    if (seen && !isPaused) drawWaiting(seen);
    showStatus();
    earlier.hidden = !seen || !hasEarlier(seen);
    if (!seen) return;
    patch(warning, warnings(seen));
    if (pagingTrouble) patch(note, element("span.bad", pagingTrouble));
    else if (seen.received > 0) patch(note, ...footnote(name, seen));
    else patch(note, stream.isOpen && "Waiting for new records on every partition…");
  }

  function update(latest) {
    topic = latest;
    stream.checkAgainst(topic);
    drawSoon();
  }

  const stream = follow(name, kept, signal, { onStart, onEvent, onChange: drawSoon });
  draw();
  const bar = element("div.heading.strip", status, pause);
  return { node: element("div.card", bar, warning, table, element("div.foot", note, earlier)), update };
}
