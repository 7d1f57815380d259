// Small pictures of figures.

import { element } from "./dom.js";
import { count, isOnDisk, sum } from "./format.js";

export const SPAN_MS = 60_000;
// Samples further apart than this are not joined, since what lay between them is not known.
export const BREAK_MS = 6000;
// Keeps a lag of one from looking like a mountain.
const LOWEST_TOP = 10;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const peakOf = (samples) => Math.max(0, ...samples.map(([, value]) => value));

// The sum of several series of samples, at the times that all of them have.
export function added([first, ...others]) {
  const byTime = others.map((samples) => new Map(samples));
  const common = first.filter(([time]) => byTime.every((it) => it.has(time)));
  return common.map(([time, value]) => [time, value + sum(byTime, (it) => it.get(time))]);
}

// The minute up to `now`, from samples of [time, value].
export function chart(label, samples, now) {
  const top = Math.max(peakOf(samples), LOWEST_TOP);
  const runs = [];
  let previous = -Infinity;
  for (const [time, value] of samples.filter(([time]) => time >= now - SPAN_MS && time <= now)) {
    if (time - previous > BREAK_MS) runs.push([]);
    runs.at(-1).push([100 - (100 * (now - time)) / SPAN_MS, 100 - (100 * value) / top].map((it) => it.toFixed(1)));
    previous = time;
  }
  const description = `${label} in the last minute, at most ${count(peakOf(samples))}`;
  return shape(
    "svg",
    { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" },
    shape("title", {}, description),
    shape("path", { class: "base", d: "M0 100H100" }),
    shape("path", { class: "area", d: runs.map((run) => `M${run[0][0]},100L${run.join("L")}V100Z`).join("") }),
    shape("path", { class: "line", d: runs.map((run) => `M${run.join("L")}`).join("") }),
  );
}

export function meter(part, whole, tone = "accent") {
  const filled = element(`div.${tone}`);
  filled.style.width = part > 0 ? `max(2px, ${Math.min(100, (100 * part) / whole).toFixed(1)}%)` : "0";
  return element("div.meter", filled);
}

// Kafka is never full, and a topic with a budget stays near it, so only memory is warned of.
export function sizeMeter(topic) {
  const isNearlyFull = !isOnDisk(topic) && topic.bytes > 0.9 * topic.budget;
  return meter(topic.bytes, topic.budget, isNearlyFull ? "warn" : "accent");
}
