// The dialog that moves a group. The server previews the move, and just that preview is carried out.

import { groupPath, readPatiently, write } from "./api.js";
import { ask } from "./dialog.js";
import { button, element, field, named, patch, select, table } from "./dom.js";
import { count, dateTime, plural, sentence } from "./format.js";
import { withQuery } from "./urls.js";

// The status with which a move back is refused.
const KEEPS_STATE = 422;
const UNITS = [[1000, "seconds"], [60_000, "minutes"], [3_600_000, "hours"], [86_400_000, "days"]];
const TARGETS = [
  ["age", "a while ago"],
  ["time", "a date and time"],
  ["offset", "an offset"],
  ["earliest", "the earliest record"],
  ["latest", "the end"],
];

// The fields that say where to. `query` is null while one of them is not filled in properly.
function targetFields(group) {
  const number = (id, more) => element(`input#${id}`, { type: "number", min: 0, required: true, ...more });
  const target = select("#rewind-to", TARGETS);
  const [amount, unit] = [number("rewind-amount", { value: 5, step: "any" }), select("#rewind-unit", UNITS)];
  const time = element("input#rewind-time", { type: "datetime-local", step: 1, required: true });
  const offset = number("rewind-offset");
  const each = group.partitions.map((it) => [it.partition, it.partition]);
  const partition = select("#rewind-partition", [["", "all"], ...each]);
  const details = {
    age: field("How long ago", element("span.joined", amount, unit)),
    time: field("In your time zone", time),
    offset: field("Offset", offset),
  };
  // An age is sent as such, so that it is the server's clock that counts.
  const positions = {
    age: () => `age:${Math.round(amount.valueAsNumber * unit.value)}`,
    time: () => `time:${new Date(time.value).getTime()}`,
    offset: () => offset.valueAsNumber,
  };

  function query() {
    for (const [kind, label] of Object.entries(details)) label.hidden = label.control.disabled = kind !== target.value;
    if (details[target.value]?.control.checkValidity() === false) return null;
    return { to: positions[target.value]?.() ?? target.value, partition: partition.value || null };
  }

  Object.assign(unit, { value: 60_000, ariaLabel: "Unit" });
  time.value = dateTime(group.time);
  const fields = [field("To", target), ...Object.values(details), field("Partition", partition)];
  return { node: element("div.fields", ...fields), query };
}

function describe({ replayed, skipped, partitions }) {
  const columns = {
    name: "Partition",
    "from.number": "From",
    "to.number": "To",
    "replayed.number": "Replayed",
    "skipped.number": "Skipped",
  };
  const rows = table(".compact", columns);
  rows.show(partitions, (it) => it.partition, (it) => [
    `p${it.partition}`,
    String(it.from),
    String(it.to),
    count(it.replayed),
    element(it.skipped > 0 ? "b.bad" : "span", count(it.skipped)),
  ]);
  const skips = `Skips ${plural(skipped, "unread record")}, which the group will never handle.`;
  return [
    skipped > 0 && element("p.notice.bad", skips),
    element("p", `Replays ${plural(replayed, "record")}${skipped > 0 ? "" : ", and skips none"}.`),
    element("div.card.scroll", rows.node),
    element("p.muted.small", "It skips nothing beyond these offsets, and goes back only where a replay is shown."),
  ];
}

// A running group reads on while the question is open, so this is not always what was previewed.
function outcome(group, preview, done) {
  const differs = done.replayed !== preview.replayed || done.skipped !== preview.skipped;
  const hasMoved = done.partitions.some((it) => it.from !== it.to);
  const whose = [named(group.group), " on ", named(group.topic)];
  const counts = `: ${count(done.replayed)} to replay, ${count(done.skipped)} skipped.`;
  const message = hasMoved ? ["Moved ", ...whose, counts] : ["Left ", ...whose, ` where it was${counts}`];
  if (differs) message.push(" The group or its log had moved since the preview.");
  return { message, tone: differs ? "warn" : "good" };
}

// `startAgain` opens the question that a group with state gets instead.
export function askToRewind(group, startAgain) {
  const path = `${groupPath(group)}/seek`;
  const fields = targetFields(group);
  const shown = element("div#preview", { role: "status" });
  // The preview on the screen, or null; and what stops the request for the next.
  let [preview, loading] = [null, new AbortController()];

  async function act() {
    const { log, partitions } = preview;
    return outcome(group, preview, await write("POST", path, { log, partitions }));
  }

  const { dialog, confirm } = ask({
    title: ["Rewind ", named(group.group), " on ", named(group.topic), "?"],
    content: [fields.node, shown],
    verb: "Rewind",
    action: "rewind",
    ifUnknown: "Look at the group's commits before you try again.",
    act,
  });

  // The button says what it will do, and does nothing without a preview.
  function offer(latest, ...content) {
    preview = latest;
    patch(shown, ...content);
    const skipped = preview?.skipped ?? 0;
    const skip = `Skip ${plural(skipped, "record")}`;
    patch(confirm, skipped === 0 ? "Rewind" : preview.replayed > 0 ? `${skip} and rewind` : skip);
    Object.assign(confirm, { disabled: !preview, className: skipped > 0 ? "danger" : "primary" });
  }

  function wayToStartAgain() {
    const change = () => {
      dialog.close();
      // Its id must be free for the next question, and "close" comes only later.
      dialog.remove();
      startAgain();
    };
    return startAgain && element("div", button("#start-again-instead", "Start again…", change));
  }

  async function loadPreview() {
    loading.abort();
    loading = new AbortController();
    const [{ signal }, query] = [loading, fields.query()];
    const fail = (text, remedy) => signal.aborted || offer(null, element("p.notice.bad", text), remedy);
    offer(null, element("p.muted", query ? "Working out what this would do…" : "Fill in the fields for a preview."));
    if (!query) return;
    const onRetry = (failure) => fail(`There is no preview yet: ${failure.message}. Trying again…`);
    await readPatiently(withQuery(path, query), signal, onRetry).then(
      (reply) => signal.aborted || offer(reply, ...describe(reply)),
      (failure) => fail(sentence(failure.message), failure.status === KEEPS_STATE && wayToStartAgain()),
    );
  }

  fields.node.oninput = loadPreview;
  dialog.addEventListener("close", () => loading.abort());
  loadPreview();
}
