// One group's dead letters, a page at a time.
//
// The rows change only when the user asks. A change on the server is announced above them, and the
// buttons act on the rows as they stand.

import { Failure, groupPath, readPatiently } from "./api.js";
import { button, element, link, patch, section, table } from "./dom.js";
import { count, plural, sentence } from "./format.js";
import { remembered } from "./history.js";
import { askToPurge, askToRedrive } from "./letter-actions.js";
import { LetterChoice } from "./letter-choice.js";
import { letterCount } from "./lists.js";
import { clipped, keyCell, timeCell, valueCell } from "./record-rows.js";
import { recordUrl, withQuery } from "./urls.js";

const PAGE = 50;
// Letters can be replaced by as many others, which the group's count does not show.
const RECHECK_MS = 10_000;
// How far the list is searched for ticked letters that have moved.
const SEARCH = { pages: 20, letters: 1000 };

function originCell(group, letter) {
  if (letter.timer !== undefined) return [element("span.muted", "timer "), clipped(letter.timer)];
  const [partition, offset] = letter.origin.slice(1).split(":");
  // On Kafka a letter can outlive its topic.
  return link(recordUrl(group.topic, { partition, offset }, letter.origin_log ?? group.log), letter.origin);
}

function letterCells(group, letter) {
  const attempts = `after ${plural(letter.attempts, "attempt")}${letter.cut ? "; only a part fitted here" : ""}`;
  return [
    element("input", { type: "checkbox", value: letter.id, ariaLabel: `Choose the letter from ${letter.origin}` }),
    originCell(group, letter),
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

// What the ticks on the page do not show of the choice.
function unseenPart(choice, shown) {
  const [elsewhere, { lost }] = [choice.beyond(shown).length, choice];
  const parts = [
    elsewhere > 0 && `${count(elsewhere)} that you chose ${elsewhere === 1 ? "is" : "are"} on another page`,
    lost > 0 && `${count(lost)} that you chose ${lost === 1 ? "has" : "have"} gone`,
  ];
  return parts.filter(Boolean).join(" · ");
}

export function letterPanel(firstGroup, signal) {
  const all = element("input#choose-all", { type: "checkbox", ariaLabel: "Choose all on this page" });
  const columns = { choice: all, id: "Origin", time: "Failed at", key: "Key", value: "Value", error: "Error" };
  const rows = table("#letters.log", columns);
  const [warning, note] = [element("p#letters-warning.strip.warn"), element("span#letters-note", { role: "status" })];
  const changed = button("#letters-changed.strip", "", reload);
  const unseen = button("#letters-unseen.strip", "", () => {
    choice.clear();
    showControls();
  });
  const previous = button("#previous-letters", "Previous", () => turnTo(kept.trail.slice(0, -1)));
  const next = button("#next-letters", "Next", () => {
    if (page) turnTo([...kept.trail, { cursor: page.cursor, place: lastPlace() }]);
  });
  const purge = button("#purge", "", () => askToPurge(selection()));
  const redrive = button("#redrive.primary", "", () => askToRedrive(selection()));
  const actions = element("div.controls.writes", purge, redrive);
  let group = firstGroup;
  // The page that is shown, or null while one is loading.
  let page = null;
  // For each page after the first, up to the one shown, the trail has its cursor and how many letters lie before it.
  const kept = remembered(`letters ${group.topic} ${group.log}`, { trail: [], choice: new LetterChoice() });
  const { choice } = kept;
  // What stops the request under way, and when and at what count the server's page was last asked for.
  let [request, checked] = [null, null];
  // How many searches for ticked letters are under way.
  let searches = 0;

  const boxes = () => [...rows.body.querySelectorAll("input")];
  const listPath = (query) =>
    withQuery(`${groupPath(group)}/dead-letters`, { dead_letter_topic: group.dead_letter_topic, ...query });
  const firstPlace = () => kept.trail.at(-1)?.place ?? 0;
  const lastPlace = () => firstPlace() + page.dead_letters.length;

  function selection() {
    const here = page.dead_letters.filter((it) => !choice.isMade || choice.has(it));
    const letters = [...here, ...choice.beyond(here)];
    const passesOver = kept.trail.length > 0 || letters.some((it, place) => it !== page.dead_letters[place]);
    // Those that were not taken may only have moved, and then keep their ticks.
    const afterwards = (isAllTaken) => {
      if (isAllTaken) choice.clear();
      kept.trail = [];
      reload();
    };
    return { group, page, letters, isChosen: choice.isMade, passesOver, afterwards };
  }

  function showControls() {
    const letters = page?.dead_letters ?? [];
    const [shown, ticked] = [letters.length, letters.filter((it) => choice.has(it)).length];
    boxes().forEach((box, place) => (box.checked = choice.has(letters[place])));
    const which = choice.isMade ? `${count(choice.letters.length)} chosen…` : `${count(shown)} shown…`;
    patch(purge, `Purge ${which}`);
    patch(redrive, `Redrive ${which}`);
    purge.disabled = redrive.disabled = searches > 0 || (choice.isMade && choice.letters.length === 0);
    Object.assign(all, { checked: ticked > 0 && ticked === shown, indeterminate: ticked > 0 && ticked < shown });
    actions.hidden = shown === 0;
    const news = page && searches === 0 && unseenPart(choice, letters);
    patch(unseen, news && `${news} · Clear the choice`);
    unseen.hidden = !news;
    // They stay while a page loads, and so keep the focus.
    if (!page) return;
    previous.hidden = kept.trail.length === 0;
    next.hidden = !page.more;
    // The places are void once letters before this page have gone or moved.
    const places = `${count(firstPlace() + 1)} to ${count(lastPlace())} of ${letterCount(group)}`;
    const range = lastPlace() > group.dead_letters ? `${count(shown)} shown` : places;
    patch(note, shown === 0 ? "No dead letters." : (page.more || kept.trail.length > 0) && range);
  }

  // The page at the end of the trail, or null if another was asked for meanwhile or it was refused.
  async function fetchPage() {
    request?.abort();
    const own = (request = new AbortController());
    const stop = AbortSignal.any([signal, own.signal]);
    const fail = (text) => stop.aborted || page?.dead_letters.length || patch(note, element("span.bad", text));
    const onRetry = (failure) => fail(`The letters could not be loaded: ${failure.message}. Trying again…`);
    const query = { max: PAGE, cursor: kept.trail.at(-1)?.cursor };
    checked = { at: performance.now(), count: group.dead_letters };
    try {
      for (;;) {
        const reply = await readPatiently(listPath(query), stop, onRetry);
        // In a shared topic, a whole step may find only the letters of other groups.
        if (reply.dead_letters.length > 0 || !reply.more) return stop.aborted ? null : reply;
        query.cursor = reply.cursor;
      }
    } catch (failure) {
      if (!(failure instanceof Failure)) throw failure;
      // A cursor into a dead-letter topic that has been replaced.
      if (failure.status === 409 && kept.trail.length > 0) startOver();
      else fail(sentence(failure.message));
      return null;
    } finally {
      if (request === own) request = null;
    }
  }

  function show(latest) {
    page = latest;
    if (page) choice.follow(page);
    rows.body.replaceChildren(...(page?.dead_letters ?? []).map((it) => rows.row(...letterCells(group, it))));
    changed.hidden = true;
    showControls();
  }

  async function turnTo(wanted) {
    kept.trail = wanted;
    show(null);
    patch(warning);
    patch(note, "Loading…");
    const latest = await fetchPage();
    if (latest?.dead_letters.length === 0 && kept.trail.length > 0) await turnTo(kept.trail.slice(0, -1));
    else if (latest) show(latest);
  }

  // A ticked letter that has left the page has either moved to the end of the list, or gone.
  async function findChosen() {
    let [missing, cursor] = [choice.beyond(page.dead_letters), undefined];
    for (let pages = 0; missing.length > 0 && pages < SEARCH.pages; pages++) {
      const reply = await readPatiently(listPath({ max: SEARCH.letters, cursor }), signal, () => {});
      choice.follow(reply);
      missing = choice.beyond(reply.dead_letters, missing);
      if (!reply.more) break;
      cursor = reply.cursor;
    }
    choice.lose(missing);
  }

  async function reload() {
    searches += 1;
    try {
      await turnTo(kept.trail);
      if (page) await findChosen();
    } catch (failure) {
      // The ticks stay, and an action tells of any that it cannot take.
      if (!(failure instanceof Failure)) throw failure;
    }
    searches -= 1;
    showControls();
  }

  function startOver() {
    choice.clear();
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
    for (const letter of page.dead_letters) choice.set(letter, all.checked);
    showControls();
  };
  rows.body.onchange = ({ target }) => {
    choice.set(page.dead_letters[boxes().indexOf(target)], target.checked);
    showControls();
  };
  previous.hidden = next.hidden = true;
  reload();
  const card = element("div.card", warning, changed, unseen, rows.node, element("div.foot", note, previous, next));
  return { node: section("#letters-section", "Dead letters", actions, card), update };
}
