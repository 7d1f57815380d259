// A request that reads whole topics: how far it has come, and a way to cancel it.

import { Failure, readWithProgress } from "./api.js";
import { meter } from "./chart.js";
import { button, element, patch } from "./dom.js";
import { count, percent } from "./format.js";

const STAGES = { state: "Reading the state and the timers", records: "Searching the inputs and the dead letters" };

// Its `node` is shown only while a request is under way, which ends at `signal` at the latest.
export function reading(signal) {
  const told = element("div.told");
  const cancel = () => request?.abort();
  const node = element("div.reading", { hidden: true }, told, button(".cancel", "Cancel", cancel));
  let request = null;

  function show(progress) {
    const { stage, read = 0, all = 0 } = progress ?? {};
    const figures = all > 0 && element("span.muted", ` · ${count(read)} of ${count(all)} · ${percent(read, all)}`);
    patch(told, element("div", STAGES[stage] ?? "Asking the server…", figures), meter(read, all));
  }

  // Resolves to { reply }, { failure } or { isCancelled }; or to null if a later request has taken
  // its place or the page has gone. `onPart` gets what has come so far.
  async function run(path, onPart = () => {}, body = undefined) {
    cancel();
    const own = (request = new AbortController());
    const onState = (state) => {
      show(state.progress);
      onPart(state);
    };
    node.hidden = false;
    show(null);
    const outcome = await readWithProgress(path, AbortSignal.any([signal, own.signal]), onState, body).then(
      (reply) => ({ reply }),
      (failure) => {
        if (!(failure instanceof Failure)) throw failure;
        return own.signal.aborted ? { isCancelled: true } : { failure };
      },
    );
    if (request !== own || signal.aborted) return null;
    node.hidden = true;
    return outcome;
  }

  return { node, run, cancel };
}
