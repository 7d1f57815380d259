// A live tail of all a topic's partitions.
//
// Every record that arrives is in a row, waits for one, or is counted as no longer shown. The stream
// goes on during a pause, so those counts are of records and hold where the offsets have holes.

import { events, sleep, topicPath } from "./api.js";
import { badge, button, element, link, patch } from "./dom.js";
import { count, plural, sentence, sum, upTo } from "./format.js";
import { recordTable } from "./record-rows.js";
import { topicUrl, withQuery } from "./urls.js";

const MOST_ROWS = 200;
const DRAW_MS = 100;
const RECONNECT_MS = 1000;
// A stream that says nothing for this long, although it has reason to, is opened again.
const SILENT_MS = 5000;
const OPENING_MS = 20_000;

// Reads the topic's events until `signal`, and goes on from the last one after any break.
function follow(name, signal, onEvent, onChange) {
  const stream = { isOpen: false, trouble: null, behind: 0, checkAgainst };
  let [lastId, heardAt, connection] = [null, 0, null];
  // The topic's ends a refresh ago, which the stream has had time to reach. The other two are such
  // ends as text: those it was last opened again for, and those known to follow only holes.
  let [earlierEnds, reopenedFor, emptyUpTo] = [[], null, null];

  async function readEvents() {
    [connection, heardAt] = [new AbortController(), performance.now()];
    const path = withQuery(`${topicPath(name)}/events`, { last_event_id: lastId });
    for await (const { id, event = "message", data } of events(path, AbortSignal.any([signal, connection.signal]))) {
      const content = data && JSON.parse(data);
      if (event === "end" || event === "busy") throw new Error(content.error);
      [lastId, heardAt] = [id ?? lastId, performance.now()];
      Object.assign(stream, { isOpen: true, trouble: null });
      if (content) onEvent(event, content);
      onChange();
      if (event === "reset") {
        // The server would go on from the earliest record, which may be days back.
        lastId = null;
        return connection.abort();
      }
    }
    throw new Error("the server ended the stream");
  }

  // A frozen stream looks like a quiet one, except that the topic's ends move on without it.
  function checkAgainst(ends) {
    const reached = lastId?.split(":").at(-1).split(",").map(Number) ?? earlierEnds;
    const behind = sum(earlierEnds, (end, partition) => Math.max(0, end - (reached[partition] ?? 0)));
    const isSilent = performance.now() - heardAt > (stream.isOpen ? SILENT_MS : OPENING_MS);
    // If a new stream is silent too, those offsets hold no records.
    if (stream.isOpen && isSilent && reopenedFor === String(earlierEnds)) emptyUpTo = reopenedFor;
    stream.behind = emptyUpTo === String(earlierEnds) ? 0 : behind;
    if (isSilent && (stream.behind > 0 || !stream.isOpen)) {
      reopenedFor = String(earlierEnds);
      connection.abort();
    }
    earlierEnds = ends;
  }

  async function keepReading() {
    while (!signal.aborted) {
      await readEvents().catch((error) => (stream.trouble = connection.signal.aborted ? null : error.message));
      stream.isOpen = false;
      onChange();
      await sleep(RECONNECT_MS);
    }
  }

  keepReading();
  return stream;
}

export function recordTail(firstTopic, _route, signal) {
  const rows = recordTable(firstTopic);
  const [status, warning] = [element("span#tail-status.controls"), element("p#records-warning.strip.warn")];
  const note = element("div#records-note");
  const pause = button("#pause", "Pause", () => {
    isPaused = !isPaused;
    draw();
  });
  let topic = firstTopic;
  let [isPaused, isDrawDue] = [false, false];
  // The newest of the records that have no row yet.
  let waiting = [];
  let [received, drawnUpTo, evicted] = [0, 0, 0];

  function onEvent(event, content) {
    if (event === "message") {
      received += 1;
      if (waiting.push(content) > MOST_ROWS) waiting.shift();
    } else if (event === "gap") {
      evicted += content.to - content.from;
      patch(warning, `${plural(evicted, "record")} went from the log before the tail could read them.`);
    } else if (event === "reset") {
      [waiting, received, drawnUpTo, evicted] = [[], 0, 0, 0];
      rows.body.replaceChildren();
      patch(warning, `The rows were cleared, and the tail began again from now: ${content.reason}.`);
    }
  }

  // However busy the topic is, the page is drawn only so often.
  function drawSoon() {
    if (!isDrawDue) setTimeout(draw, DRAW_MS);
    isDrawDue = true;
  }

  function showStatus() {
    const state = !stream.isOpen ? "connecting" : isPaused ? "paused" : "following";
    const tone = state === "following" ? "good" : "warn";
    const facts = [
      `${count(received)} received`,
      isPaused && `${count(received - drawnUpTo)} waiting`,
      stream.behind > 0 && `${upTo(topic)}${count(stream.behind)} not yet received`,
    ];
    const trouble = stream.trouble && element("span.bad", `The tail was cut off. ${sentence(stream.trouble)}`);
    patch(status, badge(state, `state.${tone}`), element("span", facts.filter(Boolean).join(" · ")), trouble);
    patch(pause, isPaused ? "Resume" : "Pause");
  }

  function draw() {
    isDrawDue = false;
    if (!isPaused) {
      rows.body.prepend(...waiting.splice(0).reverse().map((it) => rows.row(it)));
      while (rows.body.rows.length > MOST_ROWS) rows.body.lastChild.remove();
      drawnUpTo = received;
    }
    showStatus();
    const unshown = drawnUpTo - rows.body.rows.length;
    const browse = link(topicUrl(topic.name), "Browse the topic");
    if (unshown > 0) patch(note, `${plural(unshown, "earlier record")} not shown. `, browse);
    else patch(note, stream.isOpen && received === 0 && "Waiting for new records on every partition…");
  }

  function update(latest) {
    topic = latest;
    stream.checkAgainst(topic.offsets.map((it) => it.end));
    drawSoon();
  }

  const stream = follow(topic.name, signal, onEvent, drawSoon);
  draw();
  const bar = element("div.heading.strip", status, pause);
  return { node: element("div.card", bar, warning, rows.node, element("div.foot", note)), update };
}
