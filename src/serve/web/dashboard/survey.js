// The server's survey of topics and groups, which every page follows, and the last minute of it.

import { read } from "./api.js";
import { BREAK_MS, SPAN_MS } from "./chart.js";
import { byId, patch } from "./dom.js";
import { dateTime, isOnDisk } from "./format.js";
import { watch } from "./liveness.js";
import { withQuery } from "./urls.js";

// For each topic and group: samples of its rate and its lag, and the total that the next rate counts from.
const histories = new Map();
const NO_HISTORY = { rates: [], lags: [] };
// Over less time than this, a rate is mostly noise.
const SHORTEST_MS = 500;

// The latest start that a server has told of, and whether a survey has had topics in memory.
// Several servers can take turns behind one address, so only a later start counts.
const server = { started: null, hadMemory: false };

export const keyOf = ({ name, topic, group }) => JSON.stringify([name ?? topic, group]);
export const historyOf = (item) => histories.get(keyOf(item)) ?? NO_HISTORY;

// Records a second, or undefined until there are two surveys to compare.
export const rateOf = (item) => historyOf(item).rate;

// Whether a topic or group that the survey lacks is known not to exist.
export const isComplete = (survey) => !survey.silence && !survey.trouble;

function remember(item, time, total) {
  const key = keyOf(item);
  if (!histories.has(key)) histories.set(key, { rates: [], lags: [], time: -Infinity });
  const history = histories.get(key);
  const elapsed = time - history.time;
  if (Math.abs(elapsed) < SHORTEST_MS) return;
  const isComparable = elapsed > 0 && elapsed < BREAK_MS && item.log === history.log;
  const rate = isComparable ? (1000 * Math.max(0, total - history.total)) / elapsed : undefined;
  Object.assign(history, { time, total, rate, log: item.log });
  if (isComparable) history.rates.push([time, rate]);
  if (item.group) history.lags.push([time, item.lag]);
  for (const samples of [history.rates, history.lags]) {
    while (samples[0]?.[0] < time - SPAN_MS) samples.shift();
  }
}

function rememberAll(survey) {
  const time = survey.time - survey.age_ms;
  for (const topic of survey.topics) remember(topic, time, topic.end);
  for (const group of survey.groups) remember(group, time, group.committed);
  for (const [key, history] of histories) if (history.time < time - SPAN_MS) histories.delete(key);
}

function noteRestart(survey) {
  if (server.started !== null && survey.started > server.started) {
    histories.clear();
    const lost = server.hadMemory ? "Its records and commits were in memory, and are gone. " : "";
    const when = dateTime(survey.started);
    patch(byId("restart-text"), `The server restarted at ${when}. ${lost}Its consumers' counts began again.`);
    byId("restart").hidden = false;
  }
  server.started = Math.max(server.started ?? 0, survey.started);
  server.hadMemory ||= survey.topics.some((it) => !isOnDisk(it));
}

// Each survey that `show` gets has the `filter` that it was asked with.
export function watchSurvey(signal, currentFilter, show) {
  async function load() {
    const filter = currentFilter();
    const survey = await read(withQuery("overview", { filter: filter || null }), signal).catch((failure) => {
      // This route is always there, so its 404 comes from something in between.
      throw failure.status === 404 ? Object.assign(failure, { status: 502 }) : failure;
    });
    return { ...survey, filter };
  }
  watch(signal, load, (survey) => {
    document.body.classList.toggle("can-write", !survey.read_only);
    byId("read-only").hidden = !survey.read_only;
    noteRestart(survey);
    rememberAll(survey);
    show(survey);
  });
}

byId("dismiss-restart").onclick = () => (byId("restart").hidden = true);
