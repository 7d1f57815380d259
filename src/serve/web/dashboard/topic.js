// A topic's page: its figures, partitions and groups, above its records.

import { read, topicPath } from "./api.js";
import { chart, sizeMeter } from "./chart.js";
import { button, element, link, patch, section, table, tile } from "./dom.js";
import { count, duration, isOnDisk, plural, sentence, size, sum, upTo } from "./format.js";
import { remembered } from "./history.js";
import { groupList, rateText } from "./lists.js";
import { watch } from "./liveness.js";
import { askToPublish } from "./publish.js";
import { recordControls } from "./record-controls.js";
import { recordPages } from "./record-pages.js";
import { historyOf, isComplete, watchSurvey } from "./survey.js";
import { recordTail } from "./tail.js";
import { transactionList } from "./transactions.js";
import { keyUrl, topicUrl } from "./urls.js";

const FIRST_GROUPS = 5;
const REPLACED =
  "This topic was replaced: it was made again, or the server restarted. The rows of the old log were cleared.";

function retention(topic) {
  const rules = [
    topic.max_age_ms !== null && `kept for ${duration(topic.max_age_ms)}`,
    topic.drop_oldest && (isOnDisk(topic) ? `drops the oldest past ${size(topic.budget)}` : "drops the oldest when full"),
    topic.compact && "compacted",
    topic.replication > 1 && `${topic.replication} copies`,
  ];
  return [plural(topic.partitions, "partition"), ...rules.filter(Boolean)].join(" · ");
}

function sizeTile(topic) {
  const label = isOnDisk(topic) ? "Disk for one copy" : "Memory";
  const note = (text) => element("span.muted.small", text);
  if (topic.bytes === null) return tile("#size", label, "unknown", note(sentence(topic.why_no_bytes)));
  if (topic.budget === null) return tile("#size", label, size(topic.bytes), note("all partitions together"));
  return tile("#size", `${label}, of ${size(topic.budget)}`, size(topic.bytes), sizeMeter(topic));
}

function figures(topic, now) {
  const held = sum(topic.offsets, (it) => it.end - it.earliest);
  const gone = element("span.muted.small", `${count(sum(topic.offsets, (it) => it.earliest))} evicted so far`);
  return [
    tile("#held", "Records held", `${held > 0 ? upTo(topic) : ""}${count(held)}`, gone),
    sizeTile(topic),
    tile("#rate.wide", "Records / s", rateText(topic), chart("Records a second", historyOf(topic).rates, now)),
  ];
}

function partitionList(name) {
  const columns = { name: "Partition", "earliest.number": "Earliest", "end.number": "End", "held.number": "Held" };
  const rows = table("#partitions.list", columns);
  const contentsOf = ({ partition, earliest, end }) => [
    link(topicUrl(name, { partition }), `p${partition}`),
    String(earliest),
    String(end),
    count(end - earliest),
  ];
  const kept = remembered("offsets", { isOpen: false });
  const node = element("details.figures", { open: kept.isOpen, ontoggle: () => (kept.isOpen = node.open) },
    element("summary", "Offsets of each partition"),
    element("div.card", rows.node));
  return { node, update: (topic) => rows.show(topic.offsets, (it) => it.partition, contentsOf) };
}

// The way from a record's key to what each stateful group holds for it.
function stateLinks(groups, record) {
  const links = groups.filter((it) => it.state_topic).map((it) => link(keyUrl(it, record), it.group));
  return links.flatMap((it, place) => [place === 0 ? "This key's state and timers in " : ", ", it]);
}

export function topicPage(firstRoute, signal) {
  const name = firstRoute.topic;
  const [groups, partitions, controls] = [groupList(FIRST_GROUPS), partitionList(name), recordControls(name)];
  const [summary, tiles, records] = [element("p.muted"), element("div.tiles.figures"), element("div")];
  const [transactions, keyState] = [transactionList(), element("p#key-state.notice.muted")];
  const notice = element("p#page-note.notice.warn", { role: "status" });
  const publish = button("#publish.writes", "Publish…", () => askToPublish(() => topic));
  const loading = element("p.foot", "Loading…");
  const body = element("div", { hidden: true },
    tiles,
    partitions.node,
    transactions.node,
    section(".figures", "Groups", null, groups.node),
    section("#records-section", "Records", controls.node, keyState, records));
  let [route, now, readers] = [firstRoute, 0, []];
  // The last description, which stays when the topic goes, to tell a successor by.
  let topic;
  // The pages or the tail being shown, and what stops them.
  let view;

  function closeRecords() {
    view?.stop.abort();
    view = undefined;
    records.replaceChildren();
  }

  function openRecords() {
    closeRecords();
    const stop = new AbortController();
    const open = route.isTail ? recordTail : recordPages;
    view = { stop, ...open(topic, route, AbortSignal.any([signal, stop.signal]), showKeyState) };
    controls.show(topic, route);
    records.append(view.node);
    showKeyState();
  }

  function showKeyState() {
    const record = view?.subject?.();
    patch(keyState, ...(record ? stateLinks(readers, record) : []));
  }

  function show(latest) {
    loading.hidden = true;
    body.hidden = publish.hidden = !latest;
    if (!latest) {
      closeRecords();
      patch(summary);
      return patch(notice, topic ? "This topic is gone, and its rows were cleared." : "There is no such topic.");
    }
    const isReplaced = topic && topic.log !== latest.log;
    const needsOpening = isReplaced || !view;
    topic = latest;
    if (needsOpening) {
      patch(notice, isReplaced && REPLACED);
      openRecords();
    }
    patch(summary, retention(topic));
    patch(tiles, ...figures(topic, now));
    partitions.update(topic);
    controls.update(topic);
    view.update(topic);
  }

  function showSurvey(survey) {
    now = survey.time;
    if (topic) patch(tiles, ...figures(topic, now));
    const isWhole = isComplete(survey) && survey.more_groups === 0;
    const ifNone = isWhole ? "No group reads this topic." : "It is not known whether any group reads this topic.";
    readers = survey.groups.filter((it) => it.topic === name);
    groups.update(readers, { now, ifNone });
    transactions.update(survey.transactions.filter((it) => it.topic === name));
    showKeyState();
  }

  function go(next) {
    route = next;
    if (!view) return;
    patch(notice);
    openRecords();
  }

  publish.hidden = true;
  watch(signal, () => read(topicPath(name), signal), show);
  watchSurvey(signal, () => name, showSurvey);
  const title = element("div.heading.title", element("div", element("h1", name), summary), publish);
  return { node: element("div", title, notice, loading, body), go };
}
