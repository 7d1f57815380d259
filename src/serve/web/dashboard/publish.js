// The dialog that publishes one record.

import { topicPath, write } from "./api.js";
import { ask } from "./dialog.js";
import { element, field, link, named, select } from "./dom.js";
import { recordUrl } from "./urls.js";

const HEADER = /^([^=]+)=(.*)$/s;

const randomKey = () => `dashboard-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;

// The topic can be replaced while the dialog is open, so `latestTopic` is asked again for each try.
export function askToPublish(latestTopic) {
  const topic = latestTopic();
  const key = element("input#publish-key", { placeholder: "none", autocomplete: "off", spellcheck: false });
  const each = topic.offsets.map((it) => [it.partition, it.partition]);
  const partition = select("#publish-partition", [["", "by key, or in turn"], ...each]);
  const value = element("textarea#publish-value", { rows: 6, spellcheck: false });
  const headers = element("textarea#publish-headers", { rows: 2, spellcheck: false, placeholder: "name=value" });
  // An idempotency key for each version of the record that has been sent. It makes it safe for the
  // user to try again, and for the browser, which does so unasked when a connection breaks.
  const sent = new Map();

  const headerMatches = () => headers.value.split("\n").filter((it) => it.trim()).map((it) => it.match(HEADER));

  async function act() {
    const record = {
      key: key.value || null,
      value: value.value,
      headers: headerMatches().map(([, name, text]) => ({ name, value: text })),
      partition: partition.value ? Number(partition.value) : undefined,
    };
    const version = JSON.stringify(record);
    if (!sent.has(version)) sent.set(version, randomKey());
    const once = { "idempotency-key": sent.get(version) };
    // Taken before, so that a restart in between cannot make the link name another record.
    const { log } = latestTopic();
    const { ids: [id] } = await write("POST", `${topicPath(topic.name)}/batch`, { records: [record] }, once);
    const [number, offset] = id.slice(1).split(":");
    const stored = link(recordUrl(topic.name, { partition: number, offset }, log), id);
    return { message: ["Published ", stored, " to ", named(topic.name), "."] };
  }

  headers.oninput = () => headers.setCustomValidity(headerMatches().includes(null) ? "Write each as name=value." : "");
  ask({
    title: ["Publish a record to ", named(topic.name)],
    content: [
      element("div.fields", field("Key", key), field("Partition", partition)),
      field("Value", value),
      field("Headers, one on each line", headers),
    ],
    verb: "Publish",
    action: "publish",
    ifUnknown: "You can publish it again from here: unchanged, it will not be handled twice.",
    isRepeatable: true,
    act,
  });
}
