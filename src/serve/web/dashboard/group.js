// A group's page: how it is doing on each partition, its consumers, and its dead letters.

import { read } from "./api.js";
import { chart, meter, peakOf } from "./chart.js";
import { badge, button, element, link, patch, section, table, tile } from "./dom.js";
import { count, dateTime, duration, plural, sentence } from "./format.js";
import { letterPanel } from "./letters.js";
import { isFailing, letterCount, rateText, reasonOf, stateBadges } from "./lists.js";
import { watch } from "./liveness.js";
import { askToRewind } from "./rewind.js";
import { historyOf, isComplete, watchSurvey } from "./survey.js";
import { recordUrl, topicUrl } from "./urls.js";

// A commit that has stood for less than this is an ordinary wait.
const STILL_MS = 5000;
const REPLACED =
  "The topic was replaced: it was made again, or the server restarted. What was shown of the old log was cleared.";

function figures(group) {
  const { lags, rates } = historyOf(group);
  const peak = count(Math.max(group.lag, peakOf(lags)));
  const kept = element("span.muted.small", group.dead_letters > 0 && `in ${group.dead_letter_topic}`);
  return [
    tile("#lag.wide", `Lag · peak ${peak}`, count(group.lag), chart("Lag", lags, group.time)),
    tile("#rate", "Committed / s", rateText(group), chart("Commits a second", rates, group.time)),
    tile(`#letter-count${group.dead_letters > 0 ? ".bad" : ""}`, "Dead letters", letterCount(group), kept),
  ];
}

// A reason that comes and goes, such as a rate limit, is told here, where it moves nothing below.
function subtitle(group) {
  const reason = !isFailing(group) && reasonOf(group);
  return ` · ${plural(group.members, "member")}${reason ? ` · ${reason}` : ""}`;
}

function alerts(group) {
  const lost = `${plural(group.missed, "record")} went from the log before this group read them.`;
  return [
    isFailing(group) && reasonOf(group) && element("p#reason.notice.bad", sentence(reasonOf(group))),
    group.missed > 0 && element("p#missed.notice.bad", lost),
  ];
}

// An error that is holding its partition up is red. One that has passed is only history.
function errorCell(group, { partition, owner, committed, stalled, error }) {
  const isElsewhere = owner !== null && !group.consumers.some((it) => it.running && it.name === owner);
  if (!error) return isElsewhere && element("span.muted", "not known here");
  const record = link(recordUrl(group.topic, { partition, offset: error.offset }, group.log), `offset ${error.offset}`);
  const when = ` · ${dateTime(error.time)} · ${duration(group.time - error.time)} ago`;
  return [
    element(stalled ? "div.reason.bad" : "div.reason", error.text),
    element("div.muted.small", record, when, !stalled && committed > error.offset && " · moved on since"),
  ];
}

function partitionCells(group, it, mostLag) {
  const records = link(topicUrl(group.topic, { partition: it.partition }), `p${it.partition}`);
  return [
    [records, it.stalled && badge("stalled", "bad")],
    it.owner ?? element("span.muted", "none"),
    String(it.committed ?? "none"),
    String(it.end),
    [
      count(it.lag),
      meter(it.lag, mostLag, it.stalled ? "bad" : "accent"),
      it.still_ms >= STILL_MS && element("div.warn.small", `no commit for ${duration(it.still_ms)}`),
      it.missed > 0 && element("div.bad.small", `${count(it.missed)} missed`),
    ],
    errorCell(group, it),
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

function progressPanel() {
  const partitions = table("#partitions.list", {
    partition: "Partition",
    owner: "Owner",
    "committed.number": "Commit",
    "end.number": "End",
    "lag.number": "Lag",
    error: "Latest error",
  });
  const consumers = table("#consumers.list", {
    name: "Consumer",
    condition: "State",
    "handled.number": "Handled",
    "retries.number": "Retries",
  });
  const [notices, tiles, elsewhere] = [element("div"), element("div.tiles"), element("span#consumers-note")];

  function update(group) {
    const mostLag = Math.max(10, ...group.partitions.map((it) => it.lag));
    const others = group.members - group.consumers.filter((it) => it.running).length;
    patch(notices, ...alerts(group));
    patch(tiles, ...figures(group));
    partitions.show(group.partitions, (it) => it.partition, (it) => partitionCells(group, it, mostLag));
    consumers.show(group.consumers, (it) => group.consumers.indexOf(it), consumerCells);
    const unseen = `The counts and errors of ${plural(others, "member")} in other processes are not known here.`;
    patch(elsewhere, others > 0 ? unseen : group.consumers.length === 0 && "None is running.");
  }

  const node = element("div.figures",
    notices,
    tiles,
    section("", "Partitions", null, element("div.card", partitions.node)),
    section("", "Consumers", null, element("div.card", consumers.node, element("div.foot", elsewhere))));
  return { node, update };
}

export function groupPage(route, signal) {
  const path = `overview/${encodeURIComponent(route.topic)}/${encodeURIComponent(route.group)}`;
  const [state, facts] = [element("span#state"), element("span")];
  const notice = element("p#page-note.notice.warn", { role: "status" });
  const rewind = button("#rewind.writes", "Rewind…", () => askToRewind(group));
  const [progress, loading] = [progressPanel(), element("p.foot", "Loading…")];
  const body = element("div", { hidden: true }, progress.node);
  // The last description, which stays when the group goes, to tell a later log by.
  let group;
  let survey;
  // The panel of dead letters, and what stops it.
  let letters;

  function closeLetters() {
    letters?.stop.abort();
    letters?.node.remove();
    letters = undefined;
  }

  function openLetters() {
    closeLetters();
    const stop = new AbortController();
    letters = { stop, ...letterPanel(group, AbortSignal.any([signal, stop.signal])) };
    body.append(letters.node);
  }

  function whyMissing() {
    if (!survey || !isComplete(survey)) return "It is not known whether this group exists.";
    return group ? "This group is gone, and its rows were cleared." : "There is no such group on this topic.";
  }

  function show(latest) {
    loading.hidden = true;
    body.hidden = rewind.hidden = !latest;
    patch(state, latest && stateBadges(latest));
    patch(facts, latest && subtitle(latest));
    if (!latest) {
      closeLetters();
      return patch(notice, whyMissing());
    }
    const isReplaced = group && group.log !== latest.log;
    group = latest;
    if (isReplaced || !letters) {
      patch(notice, isReplaced && REPLACED);
      openLetters();
    }
    progress.update(group);
    letters.update(group);
  }

  rewind.hidden = true;
  watch(signal, () => read(path, signal), show);
  watchSurvey(signal, () => route.group, (latest) => (survey = latest));
  const name = element("div.controls", element("h1", route.group), state);
  const topic = element("p.muted", "A group on ", link(topicUrl(route.topic), route.topic), facts);
  const title = element("div.heading.title", element("div", name, topic), rewind);
  return { node: element("div", title, notice, loading, body) };
}
