// The first page: every group, those in trouble first, and every topic.

import { curl } from "./api.js";
import { element, link, patch, section, select, tile } from "./dom.js";
import { count, plural, sum } from "./format.js";
import { amend } from "./history.js";
import { groupList, topicList } from "./lists.js";
import { refresh } from "./liveness.js";
import { isComplete, rateOf, watchSurvey } from "./survey.js";
import { transactionList } from "./transactions.js";
import { groupUrl, withQuery } from "./urls.js";

const FIRST_ROWS = 25;

const byName = (one, other) => one.group.localeCompare(other.group) || one.topic.localeCompare(other.topic);
const byLag = (one, other) => other.lag - one.lag;
// By their names in the address. The server sends the groups in the first.
const ORDERS = new Map([
  ["", { label: "Trouble first", compare: () => 0 }],
  ["lag", { label: "Most lag first", compare: byLag }],
  ["letters", { label: "Most dead letters first", compare: (one, other) => other.dead_letters - one.dead_letters }],
  ["name", { label: "By name", compare: byName }],
]);

function orderInAddress() {
  const order = new URLSearchParams(location.hash.replace(/^[^?]*/, "")).get("order");
  return ORDERS.has(order) ? order : "";
}

// As on the server, each word must be in one of the names.
function matcher(filter) {
  const words = filter.toLowerCase().split(/\s+/);
  return (...names) => words.every((word) => names.some((name) => name.toLowerCase().includes(word)));
}

// It may be far down the list, below those in trouble.
function mostBehind(groups) {
  const [worst] = groups.toSorted(byLag);
  const place = worst?.lag > 0 && link(groupUrl(worst), `${worst.group} on ${worst.topic}`);
  return place && element("span#most-behind", ", most in ", place);
}

function firstSteps(isReadOnly) {
  const steps = isReadOnly
    ? ['broker.send(CreateTopic::new("orders", 4)).await??;', 'broker.send(Publish::new("orders", "hello")).await??;']
    : [curl("PUT", "topics/orders", '{"partitions": 4}'), curl("POST", "topics/orders/records", "hello")];
  const advice = element("p", "Create one and publish to it. It will appear here at once.");
  return [element("h1", "No topics yet"), advice, element("pre", steps.join("\n"))];
}

// A group has a row for each of its inputs.
const distinct = (rows) => new Set(rows.map((it) => JSON.stringify([it.first_input ?? it.topic, it.group]))).size;

// A sum over only some of the groups or topics is a floor, and says so.
function totals(groups, topics, isWhole) {
  const figure = (number) => (isWhole ? count(number) : number > 0 ? `≥ ${count(number)}` : "?");
  const troubled = distinct(groups.filter((it) => it.in_trouble));
  const letters = sum(groups, (it) => it.dead_letters);
  const isBound = groups.some((it) => it.dead_letters_at_most);
  const rates = topics.map(rateOf).filter((rate) => rate !== undefined);
  const remark = (text, more) => element("span.muted.small", text, !isWhole && " seen", more);
  const having = (value) => plural(distinct(groups.filter((it) => value(it) > 0)), "group");
  return [
    tile(`#troubled${troubled > 0 ? ".bad" : ""}`, "Groups in trouble", figure(troubled),
      remark(`of ${count(distinct(groups))}`)),
    tile("#total-lag", "Lag", figure(sum(groups, (it) => it.lag)),
      remark(`in ${having((it) => it.lag)}`, mostBehind(groups))),
    tile("#total-letters", "Dead letters", isBound ? `about ${count(letters)}` : figure(letters),
      remark(`in ${having((it) => it.dead_letters)}`)),
    tile("#total-rate", "Records / s", rates.length > 0 ? figure(sum(rates, Number)) : "–",
      remark(`into ${plural(topics.length, "topic")}`)),
  ];
}

export function overviewPage(route, signal) {
  const filter = element("input#filter", {
    type: "search",
    value: route.filter,
    placeholder: "Filter topics and groups",
    ariaLabel: "Filter topics and groups",
    ariaKeyShortcuts: "/",
  });
  const order = select("#group-order", [...ORDERS].map(([name, { label }]) => [name, label]));
  const [groups, topics, transactions] = [groupList(FIRST_ROWS), topicList(FIRST_ROWS), transactionList()];
  const tiles = element("div.tiles.figures");
  const empty = element("div#empty.card.welcome", { hidden: true });
  const board = element("div#board",
    element("div.heading.title", element("h1", "Overview"), filter),
    tiles,
    transactions.node,
    section(".figures", "Groups", order, groups.node),
    section(".figures", "Topics", null, topics.node));
  let survey;

  const wanted = () => filter.value.trim();

  // The server filters too, but the survey at hand can be narrowed at once.
  function draw() {
    if (!survey) return;
    const isCurrent = survey.filter === wanted();
    const matches = isCurrent ? () => true : matcher(wanted());
    const shownGroups = survey.groups.filter((it) => matches(it.topic, it.group)).sort(ORDERS.get(order.value).compare);
    const shownTopics = survey.topics.filter((it) => matches(it.name));
    const ifNone = (noun, advice) => {
      if (!isCurrent) return "Looking…";
      if (!isComplete(survey)) return `It is not known whether there are any ${noun}.`;
      return wanted() ? `No ${noun} match the filter.` : `No ${noun} yet. ${advice}`;
    };
    const now = survey.time;
    const [moreGroups, moreTopics] = isCurrent ? [survey.more_groups, survey.more_topics] : [0, 0];
    const advice = "Start a consumer, and its lag shows here.";
    groups.update(shownGroups, { now, unsent: moreGroups, ifNone: ifNone("groups", advice) });
    topics.update(shownTopics, { now, unsent: moreTopics, ifNone: ifNone("topics", "") });
    transactions.update(survey.transactions ?? []);
    patch(tiles, ...totals(shownGroups, shownTopics, !survey.trouble && survey.more_groups + survey.more_topics === 0));

    board.hidden = isCurrent && !wanted() && isComplete(survey) && survey.topics.length === 0;
    empty.hidden = !board.hidden;
    if (board.hidden) patch(empty, ...firstSteps(survey.read_only));
  }

  function go({ filter: text }) {
    filter.value = text;
    order.value = orderInAddress();
    draw();
    refresh();
  }

  Object.assign(order, { value: orderInAddress(), ariaLabel: "Order of the groups" });
  filter.oninput = order.oninput = () => {
    amend(withQuery("#/", { filter: wanted() || null, order: order.value || null }));
    draw();
    refresh();
  };
  watchSurvey(signal, wanted, (latest) => {
    survey = latest;
    draw();
  });
  return { node: element("div", empty, board), go };
}
