// One group's dead letters, a page at a time.
//
// The rows change only when the user asks. A change on the server is announced above them, and the
// buttons act on the rows as they stand.

import { Failure, groupPath, readPatiently } from "./api.js";
import { button, element, link, patch, section, table } from "./dom.js";
import { count, plural, sentence } from "./format.js";
import { askToPurge, askToRedrive } from "./letter-actions.js";
import { letterCount } from "./lists.js";
import { clipped, keyCell, timeCell, valueCell } from "./record-rows.js";
import { recordUrl, withQuery } from "./urls.js";

const PAGE = 50;
// Letters can be replaced by as many others, which the group's count does not show.
const RECHECK_MS = 10_000;

function letterCells(group, letter) {
  const [partition, offset] = letter.origin.slice(1).split(":");
  const attempts = `after ${plural(letter.attempts, "attempt")}${letter.cut ? "; only a part fitted here" : ""}`;
  return [
    element("input", { type: "checkbox", value: letter.id, ariaLabel: `Choose the letter from ${letter.origin}` }),
    link(recordUrl(group.topic, { partition, offset }, group.log), letter.origin),
    timeCell(letter),
    keyCell(group.topic, letter),
    valueCell({ ...letter, headers: letter.headers.filter((it) => !it.name.startsWith("partix.")) }),
    [element("div.bad", clipped(letter.error)), element("div.muted", attempts)],
  ];
}

// How the server's page differs from the one that is shown, or "" if it does not.
function difference(shown, latest) {
  const notIn = (page, other) => page.dead_letters.filter((it) => !other.dead_letters.some(({ id }) => id === it.id));
  const [added, gone] = [notIn(latest, shown).length, notIn(shown, latest).length];
  const changes = [
    gone > 0 && `${count(gone)} of these ${gone === 1 ? "has" : "have"} gone or moved`,
    added > 0 ? `${count(added)} more to show` : latest.more && !shown.more && "a further page to show",
  ];
  return changes.filter(Boolean).join(" · ");
}

export function letterPanel(firstGroup, signal) {
  const all = element("input#choose-all", { type: "checkbox", ariaLabel: "Choose all on this page" });
  const columns = { choice: all, id: "Origin", time: "Failed at", key: "Key", value: "Value", error: "Error" };
  const rows = table("#letters.log", columns);
  const [warning, note] = [element("p#letters-warning.strip.warn"), element("span#letters-note", { role: "status" })];
  const changed = button("#letters-changed.strip", "", reload);
  const previous = button("#previous-letters", "Previous", () => turnTo(trail.slice(0, -1)));
  const next = button("#next-letters", "Next", () => {
    if (page) turnTo([...trail, { cursor: page.cursor, place: lastPlace() }]);
  });
  const purge = button("#purge", "", () => askToPurge(selection()));
  const redrive = button("#redrive.primary", "", () => askToRedrive(selection()));
  const actions = element("div.controls.writes", purge, redrive);
  let group = firstGroup;
  // The page that is shown, or null while one is loading.
  let page = null;
  // For each page after the first, up to the one shown: its cursor, and how many letters lie before it.
  let trail = [];
  // What stops the request under way, and when and at what count the server's page was last asked for.
  let [request, checked] = [null, null];

  const boxes = () => [...rows.body.querySelectorAll("input")];
  const chosenIds = () => boxes().filter((it) => it.checked).map((it) => it.value);
  const firstPlace = () => trail.at(-1)?.place ?? 0;
  const lastPlace = () => firstPlace() + page.dead_letters.length;

  function selection() {
    const ids = chosenIds();
    const letters = page.dead_letters.filter((it) => ids.length === 0 || ids.includes(it.id));
    const passesOver = trail.length > 0 || letters.some((it, place) => it !== page.dead_letters[place]);
    return { group, page, letters, isChosen: ids.length > 0, passesOver, afterwards: () => turnTo([]) };
  }

  function showControls() {
    const [shown, chosen] = [page?.dead_letters.length ?? 0, chosenIds().length];
    const which = chosen > 0 ? `${count(chosen)} chosen…` : `${count(shown)} shown…`;
    patch(purge, `Purge ${which}`);
    patch(redrive, `Redrive ${which}`);
    Object.assign(all, { checked: chosen > 0 && chosen === shown, indeterminate: chosen > 0 && chosen < shown });
    actions.hidden = shown === 0;
    // They stay while a page loads, and so keep the focus.
    if (!page) return;
    previous.hidden = trail.length === 0;
    next.hidden = !page.more;
    const total = lastPlace() > group.dead_letters ? "" : ` of ${letterCount(group)}`;
    const range = `${count(firstPlace() + 1)} to ${count(lastPlace())}${total}`;
    patch(note, shown === 0 ? "No dead letters." : (page.more || trail.length > 0) && range);
  }

  // The page at the end of the trail, or null if another was asked for meanwhile or it was refused.
  async function fetchPage() {
    request?.abort();
    const own = (request = new AbortController());
    const stop = AbortSignal.any([signal, own.signal]);
    const fail = (text) => stop.aborted || page?.dead_letters.length || patch(note, element("span.bad", text));
    const onRetry = (failure) => fail(`The letters could not be loaded: ${failure.message}. Trying again…`);
    const query = { max: PAGE, dead_letter_topic: group.dead_letter_topic, cursor: trail.at(-1)?.cursor };
    checked = { at: performance.now(), count: group.dead_letters };
    try {
      for (;;) {
        const reply = await readPatiently(withQuery(`${groupPath(group)}/dead-letters`, query), stop, onRetry);
        // In a shared topic, a whole step may find only the letters of other groups.
        if (reply.dead_letters.length > 0 || !reply.more) return stop.aborted ? null : reply;
        query.cursor = reply.cursor;
      }
    } catch (failure) {
      if (!(failure instanceof Failure)) throw failure;
      // A cursor into a dead-letter topic that has been replaced.
      if (failure.status === 409 && trail.length > 0) startOver();
      else fail(sentence(failure.message));
      return null;
    } finally {
      if (request === own) request = null;
    }
  }

  function show(latest) {
    page = latest;
    rows.body.replaceChildren(...(page?.dead_letters ?? []).map((it) => rows.row(...letterCells(group, it))));
    changed.hidden = true;
    showControls();
  }

  async function turnTo(wanted) {
    trail = wanted;
    show(null);
    patch(warning);
    patch(note, "Loading…");
    const latest = await fetchPage();
    if (latest?.dead_letters.length === 0 && trail.length > 0) turnTo(trail.slice(0, -1));
    else if (latest) show(latest);
  }

  // With its ticks lost, the button that took one letter would take the whole page.
  async function reload() {
    const [ids, log] = [chosenIds(), page?.log];
    await turnTo(trail);
    if (page?.log !== log) return;
    for (const box of boxes()) box.checked = ids.includes(box.value);
    showControls();
  }

  function startOver() {
    turnTo([]);
    patch(warning, "The dead-letter topic was replaced, so the letters that were shown were cleared.");
  }

  async function recheck() {
    const latest = await fetchPage();
    if (!latest) return;
    if (!page?.dead_letters.length) return show(latest);
    if (latest.log && latest.log !== page.log) return startOver();
    const changes = difference(page, latest);
    patch(changed, `${changes} · Refresh`);
    changed.hidden = !changes;
  }

  function update(latest) {
    group = latest;
    showControls();
    if (!request && (group.dead_letters !== checked.count || performance.now() - checked.at > RECHECK_MS)) recheck();
  }

  all.onchange = () => {
    for (const box of boxes()) box.checked = all.checked;
    showControls();
  };
  rows.body.onchange = showControls;
  previous.hidden = next.hidden = true;
  turnTo([]);
  const card = element("div.card", warning, changed, rows.node, element("div.foot", note, previous, next));
  return { node: section("#letters-section", "Dead letters", actions, card), update };
}
