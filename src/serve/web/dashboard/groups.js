// A card for each group: its lag, its members, and rewinding it.

import { call, groupPath } from "./api.js";
import { chooseLetters } from "./letters.js";
import { byId, chart, confirmThen, count, element, keyedList, plural } from "./view.js";

function rewind(group) {
  const option = (text, value) => new Option(text, value);
  const target = element("select", option("the earliest record", "earliest"), option("5 minutes ago", 5),
    option("an hour ago", 60), option("an offset", "offset"), option("the end, skipping all", "latest"));
  const offset = Object.assign(element("input"), { type: "number", min: 0, required: true, ariaLabel: "Offset" });
  const partition = element("select", option("all", ""), ...group.offsets.map((it) => option(it.partition)));
  target.onchange = () => (offset.hidden = offset.disabled = target.value !== "offset");
  target.onchange();
  const question = {
    title: `Rewind ${group.group}?`,
    text: `It will read ${group.topic} from the place you choose. Records from there on are handled again.`,
    verb: "Rewind",
    fields: [element("label", "To ", target), offset, element("label", "Partition ", partition)],
  };
  confirmThen(question, async () => {
    const minutes = Number(target.value);
    const named = target.value === "offset" ? offset.valueAsNumber : target.value;
    const to = minutes ? `time:${Date.now() - minutes * 60_000}` : named;
    await call("POST", `${groupPath(group)}/seek`, { to, partition: partition.value ? Number(partition.value) : null });
    return `Moved ${group.group}.`;
  });
}

function state(group, consumers) {
  if (consumers.some((it) => it.stalled)) return ["stalled", "bad"];
  if (consumers.some((it) => it.paused)) return ["paused", "warn"];
  const waiting = consumers.find((it) => it.waiting_for);
  if (waiting) return [`waiting: ${waiting.waiting_for}`, "muted"];
  if (group.members.length + consumers.length === 0) return ["no consumer", "muted"];
  return [group.lag > 0 ? "working" : "caught up", "good"];
}

// Only consumers in this process can tell their counts and errors.
function members(group, consumers) {
  const local = consumers.flatMap((it) => {
    const counts = element("span.muted", ` · ${count(it.handled)} handled · ${count(it.retries)} retried`);
    const error = element(it.stalled ? "div.bad" : "div.muted", `Last error: ${it.last_error?.slice(0, 500)}`);
    return [element("div", element("b", it.name), counts), ...(it.last_error ? [error] : [])];
  });
  const others = group.members.filter((name) => !consumers.some((it) => it.name === name));
  return [...local, ...others.map((name) => element("div", element("b", name)))];
}

function card(group) {
  const [badge, lag, peak] = [element("span"), element("span.lag"), element("span")];
  const [history, list] = [chart("Lag", "M0 0H100M0 50H100"), element("div.members")];
  const [letters, move] = [element("button.letters.bad"), element("button.rewind.writes", "Rewind…")];
  const node = element("article.card.group",
    element("div.heading", element("h3", group.group, element("span.muted", ` on ${group.topic}`)), badge),
    element("div", lag, element("span.muted", " behind")),
    element("div", history.node, element("div.axis", element("span", "a minute ago"), peak, element("span", "now"))),
    list,
    element("div.controls.end", letters, move));
  node.dataset.group = group.group;
  function update(group, overview) {
    const consumers = overview.consumers.filter((it) => it.topic === group.topic && it.group === group.group);
    const [text, tone] = state(group, consumers);
    Object.assign(badge, { textContent: text, className: `badge ${tone}` });
    lag.textContent = count(group.lag);
    lag.title = group.offsets.map((it) => `partition ${it.partition}: ${count(it.lag)}`).join("\n");
    peak.textContent = `peak ${count(history.add(overview.time, group.lag))}`;
    list.replaceChildren(...members(group, consumers));
    Object.assign(letters, { textContent: plural(group.dead_letters, "dead letter"), hidden: !group.dead_letters });
    letters.onclick = () => chooseLetters(group);
    move.onclick = () => rewind(group);
  }
  return { node, update };
}

const showCards = keyedList(byId("groups"), groupPath, card);

export function showGroups(overview) {
  byId("no-groups").hidden = overview.groups.length > 0;
  showCards(overview.groups, overview);
}
