// What belongs to each entry of the tab's history, so that Back shows a page as it was left.

// Each can hold many rows, so only the last ones visited are kept.
const MOST_ENTRIES = 20;
// A page that has not reached its old height by then never will.
const SETTLE_MS = 15_000;

// By id, the one visited longest ago first.
const entries = new Map();
let current;

function recall(memory, name, fresh) {
  if (!memory.has(name)) memory.set(name, fresh);
  return memory.get(name);
}

// An object to keep a page's state in: `fresh` at first, and the same one after Back or Forward.
export const remembered = (name, fresh) => recall(current.ofPage, name, fresh);

// The same, for what starts again with each address within a page.
export const rememberedHere = (name, fresh) => recall(current.ofAddress, name, fresh);

// To be called when the address has changed, while the old page still stands. Returns where the
// window was scrolled to when this entry was left, or null if it is new.
export function enter(isSamePage) {
  if (current) current.scroll = scrollY;
  current = entries.get(history.state?.entry) ?? {
    id: crypto.getRandomValues(new BigUint64Array(1)).join(),
    ofPage: isSamePage ? current.ofPage : new Map(),
    ofAddress: new Map(),
    scroll: null,
    hash: null,
  };
  current.hash = location.hash;
  history.replaceState({ entry: current.id }, "");
  entries.delete(current.id);
  entries.set(current.id, current);
  if (entries.size > MOST_ENTRIES) entries.delete(entries.keys().next().value);
  return current.scroll;
}

// Asking for what is shown already loads it again.
export function visit(url) {
  if (location.hash !== url) return void (location.hash = url);
  history.replaceState(null, "");
  dispatchEvent(new Event("hashchange"));
}

// Changes the address of this entry, and loads nothing.
export function amend(url) {
  history.replaceState(history.state, "", url);
  current.hash = location.hash;
}

// A page grows as its replies come, so the position is held until the user takes over.
export function holdScroll(position) {
  const growth = new ResizeObserver(() => scrollTo(0, position));
  const released = new AbortController();
  const signal = AbortSignal.any([released.signal, AbortSignal.timeout(SETTLE_MS)]);
  signal.addEventListener("abort", () => growth.disconnect());
  for (const kind of ["wheel", "pointerdown", "keydown", "popstate"]) {
    addEventListener(kind, () => released.abort(), { signal, passive: true });
  }
  growth.observe(document.body);
}

// The browser's own would come before the rows do.
history.scrollRestoration = "manual";
// A link to the address that is shown wipes the entry's state, and changes nothing else.
addEventListener("popstate", () => {
  if (!history.state && location.hash === current.hash) history.replaceState({ entry: current.id }, "");
});
