// A stateful group's keys and timers on each partition, and its restores.
//
// The figures of partitions that this process holds are live. The others are counted on request.

import { groupPath } from "./api.js";
import { meter } from "./chart.js";
import { badge, button, element, link, patch, section, table } from "./dom.js";
import { count, dateTime, dueText, percent, plural, sentence, size, sum } from "./format.js";
import { keyField } from "./key-field.js";
import { reading } from "./reading.js";
import { topicUrl } from "./urls.js";

const isKnown = (partition) => partition.keys !== null;

function restoreCell({ read, all }) {
  const figures = element("span.muted.small", ` ${count(read)} of ${count(all)} · ${percent(read, all)}`);
  return [badge("restoring", "state.accent"), figures, meter(read, all)];
}

function cells(it, now) {
  const figure = (value, text = count) => (value === null ? element("span.muted", "–") : text(value));
  const next = (due) => due !== null && element("span", { title: dateTime(due) }, dueText(due, now));
  return [
    `p${it.partition}`,
    it.owner ?? element("span.muted", "none"),
    figure(it.keys),
    figure(it.bytes, size),
    figure(it.timers),
    it.overdue_timers > 0 ? element("b.bad", count(it.overdue_timers)) : figure(it.overdue_timers),
    it.restore ? restoreCell(it.restore) : next(it.next_timer),
  ];
}

export function totalsText(partitions) {
  const total = (name) => sum(partitions, (it) => it[name]);
  const overdue = total("overdue_timers") > 0 ? ` (${count(total("overdue_timers"))} overdue)` : "";
  return `${plural(total("keys"), "key")}, ${size(total("bytes"))} and ${plural(total("timers"), "timer")}${overdue}`;
}

export function keyedPanel(route, signal) {
  const rows = table("#keyed.list", {
    partition: "Partition",
    owner: "Owner",
    "keys.number": "Keys",
    "bytes.number": "Size",
    "timers.number": "Timers",
    "overdue.number": "Overdue",
    next: "Next timer",
  });
  const [note, warning] = [element("span#keyed-note"), element("p#keyed-warning.strip.warn", { role: "status" })];
  const [work, start] = [reading(signal), button("#count-state", "", countTheRest)];
  // The last count, by partition, and the server's time when it began.
  let [counted, countedAt] = [new Map(), null];
  let group;

  function draw() {
    const { partitions, state_topic: topic } = group.keyed;
    // A count says nothing of a partition that has been worked on here since.
    for (const it of partitions.filter(isKnown)) counted.delete(it.partition);
    const withCount = ({ owner, restore, ...it }) => ({ ...it, ...counted.get(it.partition), owner, restore });
    const shown = partitions.map(withCount);
    const [known, elsewhere] = [shown.filter(isKnown), partitions.filter((it) => !isKnown(it)).length];
    rows.show(shown, (it) => it.partition, (it) => cells(it, counted.has(it.partition) ? countedAt : group.time));
    const isWhole = known.length === shown.length && !shown.some((it) => it.restore);
    const age = counted.size > 0 ? `counted at ${dateTime(countedAt)}` : "not counted";
    patch(note,
      isWhole && `${totalsText(known)} in `,
      isWhole && link(topicUrl(topic), topic),
      isWhole && ". ",
      elsewhere > 0 && `${plural(elsewhere, "partition")} with no live figures here: ${age}.`);
    patch(start, counted.size > 0 ? "Count again" : "Count from the topics");
    start.hidden = elsewhere === 0 || !work.node.hidden;
  }

  async function countTheRest() {
    const [began, counting] = [group.time, work.run(`${groupPath(route)}/state`)];
    patch(warning);
    draw();
    const outcome = await counting;
    if (!outcome) return;
    const { reply, failure } = outcome;
    if (reply) [counted, countedAt] = [new Map(reply.partitions.map((it) => [it.partition, it])), began];
    if (reply?.incomplete) patch(warning, `The count may be short. ${sentence(reply.incomplete)}`);
    if (failure) patch(warning, `The state could not be counted. ${sentence(failure.message)}`);
    draw();
  }

  function update(latest) {
    group = latest;
    draw();
  }

  const card = element("div.card", warning, rows.node, element("div.foot", note, start), work.node);
  return { node: section("#keyed-section", "Keyed state", keyField(route), card), update };
}
