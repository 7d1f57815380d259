// One key of a stateful group, as it was when it was looked up: what holds it up, its state and timers,
// its latest records and its dead letters.

import { groupPath } from "./api.js";
import { badge, button, element, link, patch, section, table } from "./dom.js";
import { count, dateTime, dueText, duration, plural, recordId, sentence, size } from "./format.js";
import { keyField } from "./key-field.js";
import { verdict } from "./key-verdict.js";
import { reading } from "./reading.js";
import { clipped, timeCell, valueCell } from "./record-rows.js";
import { watchSurvey } from "./survey.js";
import { groupUrl, keyUrl, recordUrl, topicUrl, withQuery } from "./urls.js";

// State up to this size is shown whole at once.
const WHOLE_BYTES = 2000;
// The header says "live", so a lookup that is older than this says that it is not.
const OLD_MS = 10_000;

// A longer key goes in a body, since servers and proxies limit an address.
const LONGEST_IN_ADDRESS = 500;

const isLong = (route) => (route.key ?? route.key_base64).length > LONGEST_IN_ADDRESS;
const foot = (...content) => element("div.foot", element("span", ...content));
const card = (...content) => element("div.card", ...content);

function bytesOf({ value, value_base64: encoded }) {
  return encoded ? Math.floor((encoded.replace(/=+$/, "").length * 3) / 4) : new Blob([value ?? ""]).size;
}

function filled(selector, columns, items, cellsOf) {
  const rows = table(selector, columns);
  rows.body.append(...items.map((it) => rows.row(...cellsOf(it))));
  return rows.node;
}

function stateSection({ held, state_topic: topic, incomplete }) {
  const states = held.filter((it) => it.state).map((it) => ({ ...it.state, partition: it.partition, headers: [] }));
  const columns = { id: "Record", time: "Stored at", size: "Size", value: "Value" };
  const rows = filled("#key-state.log", columns, states, (it) => [
    link(recordUrl(topic, it), recordId(it)),
    timeCell(it),
    size(bytesOf(it)),
    valueCell(it, bytesOf(it) <= WHOLE_BYTES),
  ]);
  const none = states.length === 0 && foot(incomplete ? "None was found in what could be read." : "It has no state.");
  const where = element("span.muted", "in ", link(topicUrl(topic), topic));
  return section("#state-section", "State", where, card(rows, none));
}

function timerSection({ held, time, incomplete }) {
  const timers = held.flatMap((it) => it.timers).sort((a, b) => a.due - b.due);
  const rows = filled("#timers.log", { name: "Timer", time: "Due at", due: "When" }, timers, (it) => [
    clipped(it.name),
    timeCell({ timestamp: it.due }),
    it.overdue ? badge(dueText(it.due, time), "bad") : dueText(it.due, time),
  ]);
  const none = timers.length === 0 && foot(incomplete ? "None was found in what could be read." : "None is pending.");
  return section("#timers-section", "Timers", null, element("div.card.tall", rows, none));
}

function extent({ records, searched, all_searched: isAll }) {
  if (isAll) return records.length === 0 && foot("It holds no record with this key.");
  const found = records.length > 0 ? "These are" : "None is";
  return foot(`${found} among the latest ${count(searched)} records that were searched.`);
}

function recordSection(input, route) {
  const outcome = (it) => {
    if (it.dead_letter) return badge("dead letter", "bad");
    return it.committed ? badge("committed", "muted") : badge("not yet", "warn");
  };
  const columns = { id: "Record", time: "Time", outcome: "Outcome", value: "Value" };
  const rows = filled(".log.key-records", columns, input.records, (it) => [
    link(recordUrl(input.topic, it, input.log), recordId(it)),
    timeCell(it),
    outcome(it),
    valueCell(it),
  ]);
  const canSearch = Boolean(route.key) && !isLong(route);
  const all = canSearch && link(topicUrl(input.topic, { key: route.key }), "All with this key");
  return section(".input", `Latest records in ${input.topic}`, all, card(rows, extent(input)));
}

function letterSection({ inputs, group }) {
  const letters = inputs.flatMap((input) => input.dead_letters.map((letter) => ({ input, letter })));
  const columns = { name: "Input", time: "Failed at", value: "Value", error: "Error" };
  const rows = filled("#key-letters.log", columns, letters, ({ input: { topic }, letter }) => [
    [link(groupUrl({ topic, group }), topic), !letter.timer && ` ${letter.origin}`],
    timeCell(letter),
    letter.timer
      ? [element("span.muted", "timer"), clipped(letter.timer)]
      : valueCell({ ...letter, headers: letter.headers.filter((it) => !it.name.startsWith("partix.")) }),
    [element("div.bad", clipped(letter.error)), element("div.muted", `after ${plural(letter.attempts, "attempt")}`)],
  ]);
  const isAll = inputs.every((it) => it.all_letters_searched);
  const note = isAll ? letters.length === 0 && foot("It has none.") : foot("Not all dead letters were searched.");
  const hint = letters.length > 0 && element("span.muted", "They are redriven or purged on the group's page.");
  return section("#key-letters-section", "Dead letters", hint, card(rows, note));
}

// The parts that have come so far. The server sends `held` first.
function sections(found, route) {
  return [
    ...(found.held ? [stateSection(found), timerSection(found)] : []),
    ...(found.inputs ? [...found.inputs.map((it) => recordSection(it, route)), letterSection(found)] : []),
  ].filter(Boolean);
}

function title(route, when, ...controls) {
  const encoded = route.key_base64 !== null && badge("base64", "muted");
  const key = route.key ?? route.key_base64;
  const name = key === null ? "Look a key up" : key === "" ? element("span.muted", "the empty key") : clipped(key);
  const group = [link(groupUrl(route), route.group), " on ", link(topicUrl(route.topic), route.topic)];
  const heading = element("div.controls", element("h1", name), encoded);
  const whose = element("p.muted", key === null ? "In " : "A key of ", ...group, when);
  return element("div.heading.title", element("div", heading, whose), element("div.controls", ...controls));
}

export function keyPage(route, signal) {
  if (route.key === null && route.key_base64 === null) return { node: title(route, null, keyField(route)) };
  const question = route.key === null ? { key_base64: route.key_base64 } : { key: route.key };
  const lookup = `${groupPath(route)}/state/key`;
  const [path, sent] = isLong(route) ? [lookup, question] : [withQuery(lookup, question)];
  const [when, body, work] = [element("span#looked-up"), element("div#key-body"), reading(signal)];
  const summary = element("div#verdict", { role: "status" });
  const tell = (tone, text) => patch(summary, element(`p#page-note.notice.${tone}`, text));
  // The fields that the sections were drawn from. A line of progress redraws nothing.
  let drawn = {};

  function draw(found) {
    if (found.held === drawn.held && found.inputs === drawn.inputs && found.incomplete === drawn.incomplete) return;
    drawn = { ...found };
    body.replaceChildren(...sections(found, route));
    showAge(found.time);
  }

  function showAge(now) {
    const age = now - drawn.time >= OLD_MS && element("span.warn", `, ${duration(now - drawn.time)} ago`);
    patch(when, drawn.time && ` · as of ${dateTime(drawn.time)}`, age);
  }

  function showFailure({ status, message, isRefusal }) {
    const trimmed = route.key?.trim();
    // A key that was pasted often has a space or a line's end with it.
    if (status === 404 && trimmed && trimmed !== route.key) return location.replace(keyUrl(route, { key: trimmed }));
    if (!isRefusal) return tell("bad", `The key could not be looked up. ${sentence(message)}`);
    draw({});
    tell("warn", sentence(message));
  }

  async function lookUp() {
    draw({});
    patch(summary);
    const { reply, failure, isCancelled } = (await work.run(path, draw, sent)) ?? {};
    if (failure) showFailure(failure);
    if (isCancelled) tell("warn", `The lookup was cancelled.${drawn.held ? " Below is what had been found." : ""}`);
    if (!reply) return;
    draw(reply);
    summary.replaceChildren(...verdict(reply));
  }

  lookUp();
  watchSurvey(signal, () => route.group, (survey) => showAge(survey.time));
  const heading = title(route, when, keyField(route, lookUp), button("#look-again", "Look again", lookUp));
  return { node: element("div", heading, work.node, summary, body) };
}
