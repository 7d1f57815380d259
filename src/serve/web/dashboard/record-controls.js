// The controls above a topic's records. They only change the address; the page follows it.

import { button, element, form, patch, select } from "./dom.js";
import { recordUrl, topicUrl } from "./urls.js";

const RECORD_ID = /^(?:p?(\d+):)?(\d+)$/;

// Asking for what is shown already loads it again.
function visit(url) {
  if (location.hash === url) dispatchEvent(new Event("hashchange"));
  else location.hash = url;
}

export function recordControls(name) {
  const partition = element("select#partition", { ariaLabel: "Partition", onchange: browse });
  const kind = select("#search-kind", [["key", "Key is"], ["text", "Contains"]]);
  const sought = element("input#search", { type: "search", placeholder: "Search", ariaLabel: "Search for" });
  const id = element("input#jump", { placeholder: "Go to p0:12", ariaLabel: "Go to a record", required: true });
  const tail = button("#tail", "Live tail", () => visit(topicUrl(name, { tail: route.isTail ? null : "on" })));
  let topic, route;

  function browse() {
    visit(topicUrl(name, { partition: partition.value || null, [kind.value]: sought.value || null }));
  }

  function jump() {
    const onlyPartition = topic.partitions === 1 ? "0" : partition.value;
    const [, number = onlyPartition, offset] = id.value.trim().match(RECORD_ID) ?? [];
    if (number && offset) return visit(recordUrl(name, { partition: number, offset }, topic.log));
    id.setCustomValidity("Give a partition and an offset, such as p0:12.");
    id.reportValidity();
  }

  // Partitions can be added while the page is open.
  function update(latest) {
    topic = latest;
    const each = topic.offsets.map((it) => new Option(`Partition ${it.partition}`, it.partition));
    patch(partition, new Option("All partitions", ""), ...each);
  }

  function show(latest, latestRoute) {
    update(latest);
    route = latestRoute;
    partition.value = route.partition ?? "";
    sought.value = route.key ?? route.text ?? "";
    if (sought.value) kind.value = route.key === null ? "text" : "key";
    id.value = route.offset === null ? "" : `p${route.partition}:${route.offset}`;
    id.setCustomValidity("");
    tail.ariaPressed = route.isTail;
  }

  kind.ariaLabel = "Search by";
  id.oninput = () => id.setCustomValidity("");
  const search = form(".joined", browse, { role: "search" }, kind, sought, element("button#find", "Find"));
  const goTo = form(".joined", jump, id, element("button#go", "Go"));
  return { node: element("div.controls", search, goTo, partition, tail), show, update };
}
