// The controls above a topic's records. They only change the address; the page follows it.

import { button, element, form, patch, select } from "./dom.js";
import { recordId } from "./format.js";
import { visit } from "./history.js";
import { recordUrl, topicUrl } from "./urls.js";

const RECORD_ID = /^(?:p?(\d+):)?(\d+)$/;
// The choice that stands while a record is open. Its partition is not one that the user chose.
const AT_RECORD = "record";

export function recordControls(name) {
  const partition = element("select#partition", { ariaLabel: "Partition", onchange: browse });
  const kind = select("#search-kind", [["key", "Key is"], ["text", "Contains"]]);
  const sought = element("input#search", { type: "search", placeholder: "Search", ariaLabel: "Search for" });
  const id = element("input#jump", { placeholder: "Go to p0:12", ariaLabel: "Go to a record", required: true });
  const tail = button("#tail", "Live tail", () => visit(topicUrl(name, { tail: route.isTail ? null : "on" })));
  let topic, route;

  // Spaces at the ends mostly come with a paste. Those of the search that is shown are meant.
  function question() {
    const typed = sought.value;
    const isMeant = typed === route[kind.value] || typed.trim() === "";
    const text = isMeant ? typed : typed.trim();
    return { [kind.value]: text || null, typed: text === typed ? null : typed };
  }

  function browse() {
    const chosen = partition.value === AT_RECORD ? null : partition.value || null;
    visit(topicUrl(name, { partition: chosen, ...question() }));
  }

  function jump() {
    const onlyPartition = topic.partitions === 1 ? "0" : String(route.partition ?? "");
    const [, number = onlyPartition, offset] = id.value.trim().match(RECORD_ID) ?? [];
    if (number && offset) return visit(recordUrl(name, { partition: number, offset }, topic.log));
    id.setCustomValidity("Give a partition and an offset, such as p0:12.");
    id.reportValidity();
  }

  // Partitions can be added while the page is open.
  function update(latest) {
    topic = latest;
    const each = topic.offsets.map((it) => new Option(`Partition ${it.partition}`, it.partition));
    const atRecord = route.offset !== null && new Option(`From ${recordId(route)} back`, AT_RECORD);
    patch(partition, new Option("All partitions", ""), ...each, atRecord);
  }

  function show(latest, latestRoute) {
    route = latestRoute;
    update(latest);
    partition.value = route.offset === null ? (route.partition ?? "") : AT_RECORD;
    sought.value = route.key ?? route.text ?? "";
    if (sought.value) kind.value = route.key === null ? "text" : "key";
    id.value = route.offset === null ? "" : recordId(route);
    id.setCustomValidity("");
    tail.ariaPressed = route.isTail;
  }

  kind.ariaLabel = "Search by";
  id.oninput = () => id.setCustomValidity("");
  const search = form(".joined", browse, { role: "search" }, kind, sought, element("button#find", "Find"));
  const goTo = form(".joined", jump, id, element("button#go", "Go"));
  return { node: element("div.controls", search, goTo, partition, tail), show, update };
}
