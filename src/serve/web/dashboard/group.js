// A group's page: how it is doing on each partition of each input, its keyed state, its consumers,
// and its dead letters.

import { read } from "./api.js";
import { added, chart, meter, peakOf } from "./chart.js";
import { badge, button, element, link, named, patch, section, table, tile } from "./dom.js";
import { count, dateTime, duration, plural, sentence, sum } from "./format.js";
import { inputList, lettersByInput } from "./inputs.js";
import { keyedPanel } from "./keyed.js";
import { isFailing, letterCount, reasonOf, stateBadges } from "./lists.js";
import { watch } from "./liveness.js";
import { askToReset } from "./reset.js";
import { askToRewind } from "./rewind.js";
import { historyOf, isComplete, rateOf, watchSurvey } from "./survey.js";
import { transactionList } from "./transactions.js";
import { recordUrl, topicUrl } from "./urls.js";

// A commit that has stood for less than this is an ordinary wait.
const STILL_MS = 5000;
const REPLACED =
  "The topic was replaced: it was made again, or the server restarted. What was shown of the old log was cleared.";

const stateLeft = (topic) =>
  `The group has no commits here, but has left state or timers of ${topic} behind. "Start again" deletes them.`;

// The group over all its inputs. Its state is that of the input which most needs a look.
function overall({ inputs }) {
  const total = (name) => sum(inputs, (it) => it[name]);
  const { state, reason } = inputs.find(isFailing) ?? inputs.find((it) => it.state !== "caught up") ?? inputs[0];
  const isAtMost = inputs.some((it) => it.dead_letters_at_most);
  const counts = { lag: total("lag"), missed: total("missed"), dead_letters: total("dead_letters") };
  return { state, reason, ...counts, dead_letters_at_most: isAtMost };
}

function figures(group) {
  const [{ inputs, time }, all] = [group, overall(group)];
  const [lags, rates] = ["lags", "rates"].map((name) => added(inputs.map((it) => historyOf(it)[name])));
  const peak = count(Math.max(all.lag, peakOf(lags)));
  const rate = inputs.some((it) => rateOf(it) === undefined) ? "–" : count(sum(inputs, rateOf));
  const topics = new Set(inputs.filter((it) => it.dead_letters > 0).map((it) => it.dead_letter_topic));
  const kept = element("span.muted.small", topics.size > 0 && `in ${[...topics].join(", ")}`);
  return [
    tile("#lag.wide", `Lag · peak ${peak}`, count(all.lag), chart("Lag", lags, time)),
    tile("#rate", "Committed / s", rate, chart("Commits a second", rates, time)),
    tile(`#letter-count${all.dead_letters > 0 ? ".bad" : ""}`, "Dead letters", letterCount(all), kept),
  ];
}

// A reason that comes and goes, such as a rate limit, is told here, where it moves nothing below.
function subtitle(group) {
  const all = overall(group);
  const reason = !isFailing(all) && reasonOf(all);
  const topics = group.inputs.flatMap((it, place) => [place > 0 && ", ", link(topicUrl(it.topic), it.topic)]);
  const members = ` · ${plural(group.members, "member")}`;
  const why = reason && ` · ${all.state}: ${reason}`;
  return [group.keyed ? "A stateful group on " : "A group on ", ...topics, members, why];
}

function alerts(group) {
  const failing = group.inputs.filter((it) => isFailing(it) && reasonOf(it));
  // What befalls the whole group is said of each input.
  const isCommon = failing.length === group.inputs.length && new Set(failing.map(reasonOf)).size === 1;
  const reasons = isCommon
    ? [element("p", sentence(reasonOf(failing[0])))]
    : failing.map((it) => element("p", element("b", named(it.topic)), ": ", sentence(reasonOf(it))));
  const { missed } = overall(group);
  const lost = `${plural(missed, "record")} went from the log before this group read them.`;
  return [
    reasons.length > 0 && element("div#reason.notice.bad", ...reasons),
    missed > 0 && element("p#missed.notice.bad", lost),
  ];
}

// An error that is holding its partition up is red. One that has passed is only history.
function errorCell(group, { partition, owner, committed, stalled, error }) {
  const isElsewhere = owner !== null && !group.consumers.some((it) => it.running && it.name === owner);
  if (!error) return isElsewhere && element("span.muted", "not known here");
  const record = link(recordUrl(group.topic, { partition, offset: error.offset }, group.log), `offset ${error.offset}`);
  const cause = error.timer ? ["timer ", named(error.timer)] : [record];
  const when = ` · ${dateTime(error.time)} · ${duration(group.time - error.time)} ago`;
  return [
    element(stalled ? "div.reason.bad" : "div.reason", error.text),
    element("div.muted.small", ...cause, when, !stalled && committed > error.offset && " · moved on since"),
  ];
}

function partitionCells({ input, ...it }, mostLag, isOneOfSeveral) {
  const records = link(topicUrl(input.topic, { partition: it.partition }), `p${it.partition}`);
  return [
    [records, it.stalled && badge("stalled", "bad"), isOneOfSeveral && element("div.muted.small", input.topic)],
    it.owner ?? element("span.muted", "none"),
    String(it.committed ?? "none"),
    String(it.end),
    [
      count(it.lag),
      meter(it.lag, mostLag, it.stalled ? "bad" : "accent"),
      it.still_ms >= STILL_MS && element("div.warn.small", `no commit for ${duration(it.still_ms)}`),
      it.missed > 0 && element("div.bad.small", `${count(it.missed)} missed`),
    ],
    errorCell(input, it),
  ];
}

function consumerState(it) {
  if (!it.running) return ["ended", "warn", it.ended];
  if (it.paused) return ["paused", "warn"];
  return it.waiting_for ? ["waiting", "muted", it.waiting_for] : ["running", "muted"];
}

function consumerCells(it) {
  const [state, tone, why] = consumerState(it);
  return [
    it.name,
    [
      badge(state, `state.${tone}`),
      why && element("div.reason.small", sentence(why)),
      it.skipped > 0 && element("div.bad.small", `It missed ${plural(it.skipped, "record")}.`),
    ],
    count(it.handled),
    count(it.retries),
  ];
}

// Each input lists the same consumers, with what they have handled and missed there.
function consumersOf({ inputs }) {
  return inputs[0].consumers.map((consumer, place) => {
    const total = (name) => sum(inputs, (it) => it.consumers[place]?.[name] ?? 0);
    return { ...consumer, place, handled: total("handled"), skipped: total("skipped") };
  });
}

function partitionPanel() {
  const rows = table("#partitions.list", {
    partition: "Partition",
    owner: "Owner",
    "committed.number": "Commit",
    "end.number": "End",
    "lag.number": "Lag",
    error: "Latest error",
  });

  function update({ inputs }) {
    const partitions = inputs.flatMap((input) => input.partitions.map((it) => ({ ...it, input })));
    const mostLag = partitions.reduce((most, it) => Math.max(most, it.lag), 10);
    const isSeveral = inputs.length > 1;
    const keyOf = (it) => (isSeveral ? `${it.input.topic} ${it.partition}` : it.partition);
    rows.show(partitions, keyOf, (it) => partitionCells(it, mostLag, isSeveral));
  }

  return { node: section("", "Partitions", null, element("div.card", rows.node)), update };
}

function consumerPanel() {
  const rows = table("#consumers.list", {
    name: "Consumer",
    condition: "State",
    "handled.number": "Handled",
    "retries.number": "Retries",
  });
  const note = element("span#consumers-note");

  function update(group) {
    const consumers = consumersOf(group);
    const others = group.members - consumers.filter((it) => it.running).length;
    rows.show(consumers, (it) => it.place, consumerCells);
    const unseen = `The counts and errors of ${plural(others, "member")} in other processes are not known here.`;
    patch(note, others > 0 ? unseen : consumers.length === 0 && "None is running.");
  }

  return { node: section("", "Consumers", null, element("div.card", rows.node, element("div.foot", note))), update };
}

// All that is shown of a group on one set of logs, until `signal`.
function groupPanel(route, rewindInput, signal) {
  const [notices, tiles] = [element("div"), element("div.tiles")];
  const [transactions, inputs, keyed] = [transactionList(), inputList(rewindInput), keyedPanel(route, signal)];
  const [partitions, consumers, letters] = [partitionPanel(), consumerPanel(), lettersByInput(route.topic, signal)];

  function update(group) {
    patch(notices, ...alerts(group));
    patch(tiles, ...figures(group));
    transactions.update(group.transactions);
    inputs.update(group.inputs);
    keyed.node.hidden = !group.keyed;
    if (group.keyed) keyed.update(group);
    partitions.update(group);
    consumers.update(group);
    letters.update(group.inputs);
  }

  const live = element("div.figures", inputs.node, keyed.node, partitions.node, consumers.node);
  const node = element("div", element("div.figures", notices, tiles), transactions.node, live, letters.node);
  return { node, update };
}

export function groupPage(route, signal) {
  const path = `overview/${encodeURIComponent(route.topic)}/${encodeURIComponent(route.group)}`;
  const state = element("span#state");
  const facts = element("p#facts.muted", "A group on ", link(topicUrl(route.topic), route.topic));
  const notice = element("p#page-note.notice.warn", { role: "status" });
  const rewind = button("#rewind.writes", "Rewind…", () => rewindInput(route.topic));
  const reset = button("#reset.writes", "Start again…", startAgain);
  const body = element("div", element("p.foot", "Loading…"));
  // The last description, which stays when the group goes, to tell a later log by.
  let group;
  let survey;
  // The panel that is shown, and what stops it.
  let panel;

  function startAgain() {
    askToReset(route);
  }

  function rewindInput(topic) {
    askToRewind(group.inputs.find((it) => it.topic === topic), startAgain);
  }

  function closePanel() {
    panel?.stop.abort();
    panel = undefined;
    body.replaceChildren();
  }

  function openPanel() {
    closePanel();
    const stop = new AbortController();
    panel = { stop, ...groupPanel(route, rewindInput, AbortSignal.any([signal, stop.signal])) };
    body.append(panel.node);
  }

  async function load() {
    const reply = await read(path, signal);
    return { ...reply, inputs: reply.inputs.map((it) => ({ ...it, time: reply.time })) };
  }

  function whyMissing() {
    if (!survey || !isComplete(survey)) return "It is not known whether this group exists.";
    return group ? "This group is gone, and its rows were cleared." : "There is no such group on this topic.";
  }

  function show(reply) {
    const leftIn = reply?.state_left_in;
    const latest = leftIn ? null : reply;
    rewind.hidden = latest?.inputs.length !== 1;
    reset.hidden = !latest?.keyed && !leftIn;
    patch(state, latest && stateBadges(overall(latest)));
    if (!latest) {
      closePanel();
      patch(facts, "A group on ", link(topicUrl(route.topic), route.topic));
      return patch(notice, leftIn ? stateLeft(leftIn) : whyMissing());
    }
    const logBefore = (topic) => group?.inputs.find((it) => it.topic === topic)?.log;
    const isReplaced = latest.inputs.some((it) => (logBefore(it.topic) ?? it.log) !== it.log);
    group = latest;
    if (isReplaced || !panel) {
      patch(notice, isReplaced && REPLACED);
      openPanel();
    }
    patch(facts, ...subtitle(group));
    panel.update(group);
  }

  rewind.hidden = reset.hidden = true;
  watch(signal, load, show);
  watchSurvey(signal, () => route.group, (latest) => (survey = latest));
  const name = element("div.controls", element("h1", route.group), state);
  const title = element("div.heading.title", element("div", name, facts), element("div.controls", reset, rewind));
  return { node: element("div", title, notice, body) };
}
