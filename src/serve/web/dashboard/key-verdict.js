// Why a key is not moving on, in a few sentences.

import { element, link, named } from "./dom.js";
import { capitalised, dueText, plural, sentence } from "./format.js";
import { isFailing, reasonOf } from "./lists.js";
import { groupUrl } from "./urls.js";

const notice = (selector, ...content) => element(`p.notice${selector}`, ...content);
const are = (number, noun) => `${plural(number, noun)} ${number === 1 ? "is" : "are"}`;

// What befalls the whole group is said of each input, and is shown once.
function holdups({ holdups: all, group }) {
  const alike = Map.groupBy(all, (it) => JSON.stringify([it.state, it.reason]));
  const place = (it) => link(groupUrl({ topic: it.topic, group }), `${it.topic} p${it.partition}`);
  return [...alike.values()].map((same) => {
    const [first] = same;
    const places = same.flatMap((it, nth) => [nth > 0 && ", ", place(it)]);
    const why = reasonOf(first) && ` ${sentence(reasonOf(first))}`;
    const state = element("b", capitalised(first.state));
    return notice(`.holdup.${isFailing(first) ? "bad" : "warn"}`, state, " in ", ...places, ".", why);
  });
}

function scattered(held) {
  const partitions = held.map((it) => `p${it.partition}`).join(", ");
  const cause = "Its publishers disagree on where it belongs, so each partition has a state of its own.";
  return notice(".scattered.bad", `This key is held in several partitions: ${partitions}. ${cause}`);
}

// What the key has waiting, each as a sentence.
function backlog({ inputs }, timers) {
  const uncommitted = inputs.map((input) => [input, input.records.filter((it) => !it.committed).length]);
  const overdue = timers.filter((it) => it.overdue).length;
  const letters = inputs.flatMap((it) => it.dead_letters).length;
  const waiting = ([input, number]) => {
    const mayBeMore = number === input.records.length && !input.all_searched;
    const amount = `${mayBeMore ? "At least " : ""}${are(number, "record")}`;
    return notice(".waiting.warn", `${amount} not yet committed in `, named(input.topic), ".");
  };
  return [
    ...uncommitted.filter(([, number]) => number > 0).map(waiting),
    overdue > 0 && notice(".overdue.warn", `${are(overdue, "timer")} overdue.`),
    letters > 0 && notice(".failed.bad", `It has ${plural(letters, "dead letter")}, which the group has given up on.`),
  ];
}

function atRest({ inputs, time }, timers) {
  const [next] = timers.toSorted((a, b) => a.due - b.due);
  const isSure = inputs.every((it) => it.all_letters_searched && (it.all_searched || it.records.length > 0));
  const waitsFor = next
    ? ["It waits for a record, or for its timer ", element("b", named(next.name)), `, due ${dueText(next.due, time)}.`]
    : ["It has no timer, so only a new record will change it."];
  const opening = isSure ? "Nothing holds this key up. " : "Nothing in what was searched holds this key up. ";
  return notice(".at-rest.good", opening, ...waitsFor);
}

export function verdict(found) {
  const timers = found.held.flatMap((it) => it.timers);
  const findings = [
    ...holdups(found),
    found.held.length > 1 && scattered(found.held),
    ...backlog(found, timers),
    found.incomplete && notice(".incomplete.warn", `What is shown may not be all. ${sentence(found.incomplete)}`),
  ].filter(Boolean);
  return findings.length > 0 ? findings : [atRest(found, timers)];
}
