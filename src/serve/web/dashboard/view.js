// Building blocks. Text enters the page only as text nodes, so nothing in it is ever markup.

const HISTORY_MS = 60_000;
const SHORT_CHARS = 240;
// Keeps a lag of one from looking like a mountain.
const LOWEST_TOP = 10;

export const byId = (id) => document.getElementById(id);
export const count = (number) => Math.round(number).toLocaleString();
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

// element("td.number.muted", "12")
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children);
  return node;
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const scaled = bytes / 1024 ** power;
  return `${+scaled.toFixed(scaled < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// Keeps one view for each item. Views last between refreshes, and so do focus and clicks under way.
export function keyedList(parent, keyOf, create) {
  let views = new Map();
  return (items, ...context) => {
    const next = new Map(items.map((item) => [keyOf(item), views.get(keyOf(item)) ?? create(item)]));
    for (const [key, view] of views) if (!next.has(key)) view.node.remove();
    views = next;
    let place = parent.firstChild;
    for (const item of items) {
      const view = views.get(keyOf(item));
      view.update(item, ...context);
      if (view.node === place) place = place.nextSibling;
      else parent.insertBefore(view.node, place);
    }
  };
}

// A chart of the last minute. `add` returns its peak.
export function chart(label, grid = "") {
  const shape = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  };
  const node = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label });
  const [area, line] = [shape("path", { class: "area" }), shape("path", { class: "line" })];
  node.append(shape("path", { class: "grid", d: `M0 100H100${grid}` }), area, line);
  let samples = [];
  function add(now, latest) {
    samples = [...samples.filter(([time]) => time < now && time >= now - HISTORY_MS), [now, latest]];
    const peak = Math.max(...samples.map(([, value]) => value));
    const x = (time) => 100 - (100 * (now - time)) / HISTORY_MS;
    const points = samples.map(([time, value]) => `${x(time)} ${100 - (100 * value) / Math.max(peak, LOWEST_TOP)}`);
    line.setAttribute("d", `M${points.join("L")}`);
    area.setAttribute("d", `M${x(samples[0][0])} 100L${points.join("L")}V100Z`);
    return peak;
  }
  return { node, add };
}

// A key or a value, whichever of its forms the API gave.
function content(object, name, absent) {
  const encoded = object[`${name}_base64`];
  const text = encoded ?? object[name];
  if (!text) return element("span.muted", text === "" ? "empty" : absent);
  const node = element("span", ...(encoded ? [element("span.muted", "base64 ")] : []));
  if (text.length <= SHORT_CHARS) {
    node.append(text);
  } else {
    const more = element("button.link.muted", `… ${count(text.length - SHORT_CHARS)} more`);
    more.onclick = () => more.replaceWith(text.slice(SHORT_CHARS));
    node.append(text.slice(0, SHORT_CHARS), more);
  }
  return node;
}

export function recordRow(id, record) {
  const date = new Date(record.timestamp);
  const time = element("td.muted", date.toLocaleTimeString([], { hourCycle: "h23" }));
  time.title = date.toString();
  const value = element("td", content(record, "value", "tombstone"));
  if (record.headers.length > 0) {
    const headers = record.headers.map((it) => element("div", `${it.name}: `, content(it, "value", "")));
    value.append(element("details", element("summary.muted", plural(headers.length, "header")), ...headers));
  }
  return element("tr", element("td", id), time, element("td", content(record, "key", "none")), value);
}

let toastTimer;

export function toast(text, isBad = false) {
  Object.assign(byId("toast"), { textContent: text, hidden: false, className: isBad ? "bad" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), isBad ? 12_000 : 5_000);
}

// Asks first. `act` runs only on a yes, and returns what to tell the user.
export function confirmThen({ title, text, verb, fields = [] }, act) {
  const dialog = byId("question");
  byId("question-title").textContent = title;
  byId("question-text").textContent = text;
  byId("question-fields").replaceChildren(...fields);
  byId("confirm").textContent = verb;
  byId("cancel").onclick = () => dialog.close();
  byId("confirm").onclick = () => {
    if (![...dialog.querySelectorAll("input")].every((input) => input.reportValidity())) return;
    dialog.close();
    act().then(toast, (error) => toast(error.message, true));
  };
  dialog.showModal();
}
