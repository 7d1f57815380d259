// One group's dead letters, and redriving or purging them.

import { call, groupPath } from "./api.js";
import { byId, confirmThen, element, plural, recordRow } from "./view.js";

let chosen;
// What the table shows, so that it is fetched only when that changes.
let shown;
let isLoading = false;

const lettersPath = (group) =>
  `${groupPath(group)}/dead-letters?dead_letter_topic=${encodeURIComponent(group.dead_letter_topic)}`;

function letterRow(letter) {
  const row = recordRow(letter.origin, { ...letter, headers: letter.headers.filter((it) => !it.name.startsWith("partix.")) });
  row.append(element("td.bad", letter.error, element("div.muted", `after ${plural(letter.attempts, "attempt")}${letter.cut ? "; only a part fitted here" : ""}`)));
  return row;
}

async function load(group, version) {
  const note = (text) => Object.assign(byId("letters-note"), { textContent: text, hidden: !text });
  isLoading = true;
  try {
    const page = await call("GET", lettersPath(group));
    byId("letters-of").textContent = `of ${group.group} on ${group.topic}`;
    byId("letters").replaceChildren(...page.dead_letters.map(letterRow));
    note(page.more ? "These are the oldest. There are more." : "");
    shown = version;
    offerActions(group);
  } catch (error) {
    note(error.message);
  }
  isLoading = false;
}

function offerActions(group) {
  const letters = plural(group.dead_letters, "dead letter");
  const redrive = { title: `Redrive ${letters}?`, verb: "Redrive",
    text: `${group.group} will put them through its handler again. One that fails again becomes a new dead letter.` };
  byId("redrive").onclick = () => confirmThen(redrive, async () => {
    const { redriven } = await call("POST", `${groupPath(group)}/redrive`);
    return redriven === null ? "The redrive is still under way." : `Redrove ${plural(redriven, "dead letter")}.`;
  });
  const purge = { title: `Purge ${letters}?`, verb: "Purge",
    text: `${group.group} will never handle them. This cannot be undone.` };
  byId("purge").onclick = () => confirmThen(purge, async () => {
    const { purged } = await call("DELETE", lettersPath(group));
    return `Purged ${plural(purged, "dead letter")}.`;
  });
}

export function chooseLetters(group) {
  chosen = groupPath(group);
  load(group, undefined);
  byId("letters-section").scrollIntoView({ behavior: "smooth", block: "nearest" });
}

export function showLetters({ groups, topics }) {
  const having = groups.filter((it) => it.dead_letters > 0);
  const group = having.find((it) => groupPath(it) === chosen) ?? having[0];
  byId("letters-section").hidden = !group;
  if (!group) return;
  chosen = groupPath(group);
  const offsets = topics.find((it) => it.name === group.dead_letter_topic)?.offsets;
  const version = JSON.stringify([chosen, group.dead_letters, offsets]);
  if (version !== shown && !isLoading) load(group, version);
}
