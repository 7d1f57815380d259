// Keeps a page's figures fresh, and says in the header how far they can be trusted.
//
// Each thing that a page asks for again and again is a feed. The header shows the worst of them,
// and goes by the clock and not by replies, so a server that never answers cannot leave it "live".

import { byId, patch } from "./dom.js";
import { duration, sentence } from "./format.js";

const REFRESH_MS = 1000;
// The pause between requests and the server's own wait for its back end come to 3.5 s.
const LATE_MS = 5000;
const JUDGE_MS = 250;

// The worst first. Under a stale one, no figure on the page is presented as current.
const STATUSES = {
  offline: { tone: "bad", isStale: true },
  "back end silent": { tone: "bad", isStale: true },
  failing: { tone: "bad", isStale: true },
  "no answer": { tone: "bad", isStale: true },
  updating: { tone: "muted", isStale: true },
  partial: { tone: "warn" },
  connecting: { tone: "muted" },
  live: { tone: "good" },
  idle: { tone: "muted" },
};

const feeds = new Set();
let visibleSince = 0;

// The feed's status, and what the user should know about it.
function judge({ reply, failure, heardAt }, now) {
  const quiet = now - heardAt;
  const age = reply ? `What you see is ${duration(quiet + (reply.age_ms ?? 0))} old.` : "";
  if (failure?.status) return ["failing", `The server has no figures to give. ${sentence(failure.message)} ${age}`];
  if (failure) return ["offline", `The server cannot be reached: ${failure.message}. ${age}`];
  if (quiet > LATE_MS && now - visibleSince < LATE_MS) return ["updating"];
  if (quiet > LATE_MS) return ["no answer", `The server is not answering. ${age}`];
  if (reply?.silence) return ["back end silent", `${sentence(reply.silence)} ${age}`];
  if (reply?.trouble) return ["partial", `Some topics or groups are left out. ${sentence(reply.trouble)}`];
  return [reply === undefined ? "connecting" : "live"];
}

function showStatus() {
  const rank = ([status]) => Object.keys(STATUSES).indexOf(status);
  const verdicts = [...feeds].map((feed) => judge(feed, performance.now()));
  const [status, doubt] = verdicts.sort((a, b) => rank(a) - rank(b))[0] ?? ["idle"];
  const { tone, isStale = false } = STATUSES[status];
  patch(byId("status"), status);
  patch(byId("doubt"), doubt);
  Object.assign(byId("status"), { className: `badge ${tone}`, hidden: feeds.size === 0 });
  Object.assign(byId("doubt"), { className: tone, hidden: !doubt });
  document.body.classList.toggle("is-stale", isStale);
}

// Has every feed ask again without its pause, as after a change.
export function refresh() {
  for (const feed of feeds) feed.wake();
}

async function run(feed, signal, load, show) {
  while (!signal.aborted) {
    const woken = new Promise((wake) => (feed.wake = wake));
    const answer = await load().then(
      (reply) => ({ reply }),
      (failure) => (failure.status === 404 ? { reply: null } : { failure }),
    );
    if (signal.aborted) return;
    feed.failure = answer.failure;
    if (!answer.failure) {
      Object.assign(feed, { reply: answer.reply, heardAt: performance.now() });
      show(answer.reply);
    }
    showStatus();
    // A hidden tab gets no frames, so it asks for nothing.
    setTimeout(requestAnimationFrame, REFRESH_MS, feed.wake);
    await woken;
  }
}

// Until `signal`, gives `show` each reply to `load`, or null if what it asks for does not exist.
// One request is under way at a time, however slow the server is.
export function watch(signal, load, show) {
  const feed = { heardAt: performance.now() };
  feeds.add(feed);
  signal.addEventListener("abort", () => feeds.delete(feed));
  run(feed, signal, load, show);
  showStatus();
}

setInterval(showStatus, JUDGE_MS);
document.addEventListener("visibilitychange", () => {
  visibleSince = performance.now();
  showStatus();
});
