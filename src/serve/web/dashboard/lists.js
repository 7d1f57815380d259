// The lists of groups and of topics. Only their first rows are drawn, so thousands cost little.

import { chart, sizeMeter } from "./chart.js";
import { badge, button, element, link, patch, table } from "./dom.js";
import { count, isOnDisk, plural, sentence, size } from "./format.js";
import { remembered } from "./history.js";
import { historyOf, keyOf, rateOf } from "./survey.js";
import { groupUrl, topicUrl } from "./urls.js";

const MORE_ROWS = 100;
// How long the rows keep their order after the pointer has moved over them.
const STEADY_MS = 2000;

const TONES = {
  stalled: "bad",
  "not moving": "bad",
  "held back": "bad",
  ended: "bad",
  "no consumer": "warn",
  paused: "warn",
  restoring: "accent",
  working: "good",
  "caught up": "good",
};

// For the states that the server gives no reason for.
const REASONS = {
  "not moving": "a partition has lag and an owner, but its commit is not moving",
  unknown: "its consumers are in another process, and no commit has been seen yet",
};

export const isFailing = (group) => TONES[group.state] === "bad";
export const reasonOf = (group) => group.reason ?? REASONS[group.state];
export const letterCount = (group) => `${group.dead_letters_at_most ? "up to " : ""}${count(group.dead_letters)}`;

export function rateText(item) {
  const rate = rateOf(item);
  return rate === undefined ? "–" : count(rate);
}

// A group that has lost records is not shown in green, however well it is doing now.
export function stateBadges(group) {
  const tone = TONES[group.state] ?? "muted";
  const state = badge(group.state, `state.${group.missed > 0 && tone === "good" ? "muted" : tone}`);
  return element("span.badges", state, group.missed > 0 && badge(`${count(group.missed)} missed`, "bad"));
}

function list(id, columns, firstRows, contentsOf) {
  const rows = table(`#${id}.list`, columns);
  const note = element(`span#${id}-note`);
  const more = button(`#more-${id}`, "Show more", () => {
    kept.limit += MORE_ROWS;
    draw();
  });
  const kept = remembered(id, { limit: firstRows });
  let latest;
  let pointedAt = -Infinity;

  // Rows that are ordered by a live figure would change places under a click.
  function steadied(items) {
    if (performance.now() - pointedAt > STEADY_MS) return items;
    const places = new Map([...rows.body.rows].map((it, place) => [it.dataset.key, place]));
    const placeOf = (item) => places.get(keyOf(item)) ?? places.size;
    return items.toSorted((one, other) => placeOf(one) - placeOf(other));
  }

  function draw() {
    const { items, unsent, now, ifNone } = latest;
    const shown = steadied(items).slice(0, kept.limit);
    const total = items.length + unsent;
    rows.show(shown, keyOf, (item) => contentsOf(item, now));
    more.hidden = shown.length === items.length;
    const part = `Showing ${count(shown.length)} of ${count(total)}.${more.hidden ? " Filter to find the rest." : ""}`;
    patch(note, total === 0 ? ifNone : shown.length < total && part);
  }

  // `unsent` counts those that the server left out of its reply.
  function update(items, { unsent = 0, now, ifNone }) {
    latest = { items, unsent, now, ifNone };
    draw();
  }

  rows.body.onpointermove = () => (pointedAt = performance.now());
  rows.body.onpointerleave = () => (pointedAt = -Infinity);
  more.hidden = true;
  patch(note, "Loading…");
  return { node: element("div.card", rows.node, element("div.foot", note, more)), update };
}

function placeOfGroup(group) {
  const beside = group.first_input && [" beside ", link(topicUrl(group.first_input), group.first_input)];
  const state = group.state_topic && element("span.stateful", " · keeps state");
  return element("div.muted.small", "on ", link(topicUrl(group.topic), group.topic), ...(beside || []), state);
}

export function groupList(firstRows) {
  const columns = {
    name: "Group",
    condition: "State",
    "letters.number": "Dead letters",
    "lag.number": "Lag",
    trend: "Lag, last minute",
  };
  return list("groups", columns, firstRows, (group, now) => [
    [link(groupUrl(group), group.group), placeOfGroup(group)],
    [stateBadges(group), reasonOf(group) && element("div.reason.small", sentence(reasonOf(group)))],
    element(group.dead_letters > 0 ? "span.bad" : "span.muted", letterCount(group)),
    count(group.lag),
    chart("Lag", historyOf(group).lags, now),
  ]);
}

function sizeOf(topic) {
  if (topic.bytes === null) {
    return [element("span.muted", "unknown"), element("div.muted.small", sentence(topic.why_no_bytes))];
  }
  const hasBudget = topic.budget !== null;
  const rest = `${hasBudget ? ` of ${size(topic.budget)}` : ""}${isOnDisk(topic) ? " on disk" : " in memory"}`;
  return [size(topic.bytes), element("span.muted", rest), hasBudget && sizeMeter(topic)];
}

export function topicList(firstRows) {
  const columns = {
    name: "Topic",
    size: "Size",
    "held.number": "Records held",
    "rate.number": "Records / s",
    trend: "Rate, last minute",
  };
  return list("topics", columns, firstRows, (topic, now) => [
    [link(topicUrl(topic.name), topic.name), element("div.muted.small", plural(topic.partitions, "partition"))],
    sizeOf(topic),
    count(topic.records),
    rateText(topic),
    chart("Records a second", historyOf(topic).rates, now),
  ]);
}
