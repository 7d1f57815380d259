// The dialogs that redrive and purge dead letters. Each sends the ids that it asked about, and the
// log that they count in, so a letter that arrives meanwhile is not touched.

import { groupPath, write } from "./api.js";
import { ask } from "./dialog.js";
import { element, named } from "./dom.js";
import { count, plural } from "./format.js";
import { withQuery } from "./urls.js";

const LISTED = 8;
const MOVED = " Letters before these are kept, and move to the end of the list.";

const whose = (group) => [" of ", named(group.group), " on ", named(group.topic)];
const STOPPED_REDRIVE = " This stopped a redrive that was under way. Any letters that are left need a new one.";
const notFound = (number) => (number > 0 ? ` ${count(number)} had already gone or moved, or could not be taken.` : "");

const STOPS = {
  purge: (rest) => ` Someone's purge stopped it with ${rest} to go. What was not purged is still listed.`,
  shutdown: (rest) => ` The app began to shut down with ${rest} to go.`,
};

// `send` gets the request's body, and resolves to the toast, with how many letters were `taken`.
function askAbout({ group, page, letters, isChosen, passesOver, afterwards }, { verb, tone, effect }, send) {
  const origins = letters.slice(0, LISTED).map((it) => it.origin).join(", ");
  const rest = letters.length > LISTED ? ` and ${count(letters.length - LISTED)} more` : "";
  const which = `Only what ${isChosen ? "you chose" : "is shown"}: ${origins}${rest}.`;
  const body = { log: page.log, only: letters.map((it) => it.id) };
  ask({
    title: [`${verb} ${plural(letters.length, "dead letter")}`, ...whose(group), "?"],
    content: [element("p", effect), element("p.muted", which, passesOver && MOVED)],
    verb,
    tone,
    action: verb.toLowerCase(),
    ifUnknown: "Look at the list before you try again.",
    async act() {
      const outcome = await send(body);
      afterwards(outcome.taken === letters.length);
      return outcome;
    },
  });
}

export function askToRedrive(selection) {
  const { group, letters } = selection;
  const effect = "A running consumer will put each through its handler. One that fails again becomes a new letter.";
  askAbout(selection, { verb: "Redrive", effect }, async (body) => {
    const reply = await write("POST", `${groupPath(group)}/redrive`, body);
    const { redriven, handled, failed_again: failed, stopped_by: stop } = reply;
    const subject = ["Redrive", ...whose(group)];
    if (redriven === null) return { message: [...subject, ": still under way."], tone: "warn" };
    const counts = `: ${count(handled)} handled, ${count(failed)} failed again.`;
    const tone = handled === letters.length ? "good" : "warn";
    const rest = letters.length - handled - failed;
    const why = stop && rest > 0 ? STOPS[stop](count(rest)) : notFound(rest);
    return { message: [...subject, counts, why], tone, taken: redriven };
  });
}

export function askToPurge(selection) {
  const { group, page, letters } = selection;
  const path = withQuery(`${groupPath(group)}/dead-letters`, { dead_letter_topic: page.dead_letter_topic });
  const effect = "The group will never handle what you purge. This cannot be undone, and it stops any redrive.";
  askAbout(selection, { verb: "Purge", tone: "danger", effect }, async (body) => {
    const { purged, stopped_redrive: hasStopped } = await write("DELETE", path, body);
    const untouched = letters.length - purged;
    const message = [`Purged ${plural(purged, "dead letter")}`, ...whose(group), ".", notFound(untouched)];
    if (hasStopped) message.push(STOPPED_REDRIVE);
    return { message, tone: untouched === 0 && !hasStopped ? "good" : "warn", taken: purged };
  });
}
