// The dialog that starts a stateful group again from nothing. It shows first what would go.

import { groupPath, write } from "./api.js";
import { ask } from "./dialog.js";
import { button, element, named, patch, table } from "./dom.js";
import { count, plural, sentence, sum } from "./format.js";
import { totalsText } from "./keyed.js";
import { letterCount } from "./lists.js";
import { reading } from "./reading.js";

const EFFECT = "The group's next consumer begins as a new group does, and so makes its outputs again.";

function describe({ partitions, commits, members, incomplete, state_topic: topic }) {
  const rows = table("#reset-inputs.compact", {
    name: "Input",
    "replayed.number": "Replayed",
    "gone.number": "No longer held",
    "letters.number": "Dead letters",
  });
  const loss = (number, text) => element(number > 0 ? "b.bad" : "span", text);
  rows.show(commits, (it) => it.topic, (it) => [
    it.topic,
    count(it.replayed),
    loss(it.gone, count(it.gone)),
    loss(it.dead_letters, letterCount(it)),
  ]);
  const state = [element("b", totalsText(partitions)), " in ", named(topic)];
  const gone = sum(commits, (it) => it.gone);
  const lost = `The inputs no longer hold ${plural(gone, "offset")}, so the state from those cannot be made again.`;
  return [
    members.length > 0 && element("p#reset-members.notice.bad", `Stop its consumers first: ${members.join(", ")}.`),
    element("p", "Deletes ", ...state, ", with the group's commits and dead letters."),
    incomplete && element("p.notice.warn", `There may be more. ${sentence(incomplete)}`),
    gone > 0 && element("p#reset-gone.notice.bad", lost),
    element("div.card.scroll", rows.node),
    element("p.muted", EFFECT, " This cannot be undone."),
  ];
}

export function askToReset(group) {
  const [path, closed] = [`${groupPath(group)}/reset`, new AbortController()];
  const [shown, work] = [element("div#preview", { role: "status" }), reading(closed.signal)];
  const again = button("#preview-again", "Look again", loadPreview);
  let preview = null;
  let mayHaveHappened = false;

  async function act() {
    try {
      // The preview names the first input. An attempt that stopped half-way may have left the group in no other.
      await write("POST", `${groupPath(preview)}/reset`, { log: preview.log });
    } catch (failure) {
      // After an attempt that may have gone through, to find nothing left is success.
      const isDone = mayHaveHappened && failure.status === 404;
      mayHaveHappened ||= !failure.hadNoEffect;
      if (!isDone) throw failure;
    }
    return { message: ["The state, timers and commits of ", named(group.group), " are deleted. ", EFFECT] };
  }

  const { dialog, confirm } = ask({
    title: ["Start ", named(group.group), " again from nothing?"],
    content: [work.node, shown, element("div", again)],
    verb: "Delete its state",
    tone: "danger",
    action: "deletion",
    ifUnknown: "It may also be half done. Confirm again to finish it.",
    isRepeatable: true,
    act,
  });

  async function loadPreview() {
    confirm.disabled = again.parentNode.hidden = true;
    patch(shown);
    const outcome = await work.run(path);
    if (!outcome) return;
    const { reply, failure } = outcome;
    const why = failure ? `There is no preview. ${sentence(failure.message)}` : "The preview was cancelled.";
    preview = reply;
    patch(shown, ...(preview ? describe(preview) : [element("p.notice.bad", why)]));
    again.parentNode.hidden = preview?.members.length === 0;
    confirm.disabled = !again.parentNode.hidden;
  }

  dialog.addEventListener("close", () => closed.abort());
  loadPreview();
}
