// A topic's events, read on from the last one after any break.

import { events, sleep, topicPath } from "./api.js";
import { sum } from "./format.js";
import { withQuery } from "./urls.js";

const RECONNECT_MS = 1000;
// A stream that says nothing for this long, although it has reason to, is opened again.
const SILENT_MS = 5000;
const OPENING_MS = 20_000;

function parseId(id) {
  const [log, offsets] = id.split(":");
  return { log, offsets: offsets.split(",").map(Number) };
}

// Reads from `place.lastId`, or from now, until `signal`, and keeps that id up to date.
//
// `onStart` gets the log and the offsets that the events count from: at first, and whenever the
// earlier ones have become void, then with a `restart` that says why.
export function follow(name, place, signal, { onStart, onEvent, onChange }) {
  const stream = { isOpen: false, trouble: null, behind: 0, checkAgainst };
  let [heardAt, connection] = [0, null];
  // The topic's ends a refresh ago, which the stream has had time to reach. The other two are such
  // ends as text: those it was last opened again for, and those known to follow only holes.
  let [earlierEnds, reopenedFor, emptyUpTo] = [[], null, null];
  let restart = null;

  async function readEvents() {
    [connection, heardAt] = [new AbortController(), performance.now()];
    const path = withQuery(`${topicPath(name)}/events`, { last_event_id: place.lastId });
    for await (const { id, event = "message", data } of events(path, AbortSignal.any([signal, connection.signal]))) {
      if (signal.aborted) return;
      const content = data && JSON.parse(data);
      if (event === "end" || event === "busy") throw new Error(content.error);
      if (event === "reset") {
        restart = parseId(id).log === parseId(place.lastId).log ? "cut short" : "replaced";
        [place.lastId, earlierEnds] = [null, []];
        // The server goes on from the earliest record. In a new log that came after the tail began,
        // but in the same one it may be days back.
        if (restart === "cut short") return connection.abort();
      }
      if (id && place.lastId === null) onStart({ ...parseId(id), restart });
      else if (content) onEvent(event, content);
      [place.lastId, heardAt] = [id ?? place.lastId, performance.now()];
      Object.assign(stream, { isOpen: true, trouble: null });
      onChange();
    }
    throw new Error("the server ended the stream");
  }

  // A frozen stream looks like a quiet one, except that the topic's ends move on without it.
  function checkAgainst(topic) {
    const { log, offsets } = place.lastId ? parseId(place.lastId) : { log: topic.log, offsets: earlierEnds };
    const reached = log === topic.log ? offsets : [];
    const behind = sum(earlierEnds, (end, partition) => Math.max(0, end - (reached[partition] ?? 0)));
    const isSilent = performance.now() - heardAt > (stream.isOpen ? SILENT_MS : OPENING_MS);
    // If a new stream is silent too, those offsets hold no records.
    if (stream.isOpen && isSilent && reopenedFor === String(earlierEnds)) emptyUpTo = reopenedFor;
    stream.behind = emptyUpTo === String(earlierEnds) ? 0 : behind;
    if (isSilent && (stream.behind > 0 || !stream.isOpen)) {
      reopenedFor = String(earlierEnds);
      connection.abort();
    }
    earlierEnds = topic.offsets.map((it) => it.end);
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
