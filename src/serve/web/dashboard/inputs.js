// What a group has once for each input: a row with its lag and its rewind, and its dead letters.

import { chart } from "./chart.js";
import { button, element, link, patch, section, table } from "./dom.js";
import { count } from "./format.js";
import { remembered } from "./history.js";
import { letterPanel } from "./letters.js";
import { letterCount, stateBadges } from "./lists.js";
import { historyOf } from "./survey.js";
import { topicUrl } from "./urls.js";

// A section that is shown only for several inputs. `rewind` gets an input's topic.
export function inputList(rewind) {
  const rows = table("#inputs.list", {
    name: "Input",
    condition: "State",
    "letters.number": "Dead letters",
    "lag.number": "Lag",
    trend: "Lag, last minute",
    "action.writes": "",
  });
  const node = section("#inputs-section", "Inputs", null, element("div.card", rows.node));

  function cells(input) {
    const action = button(".rewind", "Rewind…", () => rewind(input.topic));
    action.ariaLabel = `Rewind on ${input.topic}`;
    return [
      link(topicUrl(input.topic), input.topic),
      stateBadges(input),
      element(input.dead_letters > 0 ? "span.bad" : "span.muted", letterCount(input)),
      count(input.lag),
      chart("Lag", historyOf(input).lags, input.time),
      action,
    ];
  }

  function update(inputs) {
    node.hidden = inputs.length < 2;
    rows.show(node.hidden ? [] : inputs, (it) => it.topic, cells);
  }

  return { node, update };
}

// The dead letters of one input at a time. It begins with `topic`, unless only another has any.
export function lettersByInput(topic, signal) {
  const [choices, place] = [element("div#letter-inputs.joined", { role: "group", ariaLabel: "Input" }), element("div")];
  const chosen = remembered("input of letters", { topic: null });
  let inputs = [];
  // The panel that is shown, with its input's topic and what stops it.
  let shown;

  function open(input) {
    shown?.stop.abort();
    chosen.topic = input.topic;
    const stop = new AbortController();
    shown = { topic: input.topic, stop, ...letterPanel(input, AbortSignal.any([signal, stop.signal])) };
    shown.node.querySelector("h2").after(choices);
    place.replaceChildren(shown.node);
  }

  function choose(wanted) {
    open(inputs.find((it) => it.topic === wanted));
    update(inputs);
    choices.querySelector("[aria-pressed=true]").focus();
  }

  function choice(input) {
    const node = button("", `${input.topic} · ${letterCount(input)}`, () => choose(node.value));
    return Object.assign(node, { value: input.topic, ariaPressed: input.topic === shown.topic });
  }

  function update(latest) {
    inputs = latest;
    if (!inputs.some((it) => it.topic === shown?.topic)) {
      const own = inputs.find((it) => it.topic === topic) ?? inputs[0];
      const withLetters = [own, ...inputs].find((it) => it.dead_letters > 0);
      open(inputs.find((it) => it.topic === chosen.topic) ?? withLetters ?? own);
    }
    choices.hidden = inputs.length < 2;
    patch(choices, ...inputs.map(choice));
    shown.update(inputs.find((it) => it.topic === shown.topic));
  }

  return { node: place, update };
}
