// Building blocks. Text enters the page only as text nodes, so nothing in it is ever markup.

export const byId = (id) => document.getElementById(id);

// Lets a caller write `condition && child`.
const isShown = (child) => child === 0 || Boolean(child);

// element("a#next.muted", { href }, "Next"). A plain object gives properties; the rest are children.
export function element(selector, ...parts) {
  const [tagAndId, ...classes] = selector.split(".");
  const [tag, id] = tagAndId.split("#");
  const node = document.createElement(tag);
  if (id) node.id = id;
  if (classes.length > 0) node.className = classes.join(" ");
  for (const part of parts.filter(isShown)) {
    if (part.constructor === Object) Object.assign(node, part);
    else node.append(part);
  }
  return node;
}

export const button = (selector, text, onclick) => element(`button${selector}`, { type: "button", onclick }, text);
export const link = (href, ...children) => element("a", { href }, ...children);
export const badge = (text, tone) => element(`span.badge.${tone}`, text);
export const field = (label, ...inputs) => element("label.field", element("span", label), ...inputs);

// A name inside a sentence. Whatever its script, it cannot reorder the words around it.
export const named = (name) => element("bdi", name);

export function select(selector, choices) {
  return element(`select${selector}`, ...choices.map(([value, text]) => new Option(text, value)));
}

export function form(selector, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return element(`form${selector}`, { onsubmit }, ...children);
}

export function section(selector, title, controls, ...children) {
  return element(`section${selector}`, element("div.heading", element("h2", title), controls), ...children);
}

// One figure under its label, with a remark or a picture of it.
export function tile(selector, label, figure, detail) {
  return element(`div${selector}.card.tile`, element("span.muted", label), element("b", figure), detail);
}

// Gives `parent` these children but touches only what differs, so that focus, a selection and a
// click under way all outlast a refresh. A node that is kept also keeps its old handlers.
export function patch(parent, ...children) {
  const wanted = children.filter(isShown).map((it) => (it instanceof Node ? it : new Text(it)));
  wanted.forEach((fresh, place) => {
    const old = parent.childNodes[place];
    if (!old) parent.append(fresh);
    else if (old.isEqualNode(fresh)) return;
    else if (old.cloneNode().isEqualNode(fresh.cloneNode())) patch(old, ...fresh.childNodes);
    else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// `columns` has a heading for each class of cell. A narrow screen has no room for the row of
// headings, so each cell carries its own.
export function table(selector, columns) {
  const entries = Object.entries(columns);
  const headings = entries.map(([kind, heading]) => element(`th.${kind}`, { scope: "col" }, heading));
  const body = element("tbody");

  function row(...contents) {
    const cells = entries.map(([kind, heading], place) => {
      const cell = element(`td.${kind}`, ...[contents[place]].flat());
      if (typeof heading === "string") cell.dataset.label = heading;
      return cell;
    });
    return element("tr", ...cells);
  }

  // Shows one row for each item, and keeps an item's row from one call to the next.
  function show(items, keyOf, contentsOf) {
    const focused = document.activeElement;
    const before = new Map([...body.rows].map((it) => [it.dataset.key, it]));
    items.forEach((item, place) => {
      const [key, fresh] = [String(keyOf(item)), row(...contentsOf(item))];
      const kept = before.get(key) ?? fresh;
      if (kept === fresh) fresh.dataset.key = key;
      else patch(kept, ...fresh.cells);
      if (body.rows[place] !== kept) body.insertBefore(kept, body.rows[place] ?? null);
    });
    while (body.rows.length > items.length) body.lastChild.remove();
    // A row that is moved loses the focus.
    if (focused !== document.activeElement && body.contains(focused)) focused.focus({ preventScroll: true });
  }

  return { node: element(`table${selector}`, element("thead", element("tr", ...headings)), body), body, row, show };
}
