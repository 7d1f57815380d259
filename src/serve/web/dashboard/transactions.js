// Open transactions. Readers of a partition stop at the first one, whoever wrote what lies behind it.

import { element, link, section, table } from "./dom.js";
import { count, duration } from "./format.js";
import { topicUrl } from "./urls.js";

function whose({ transactional_id: name, producer_id: producer }) {
  const number = producer === null ? "not known" : `producer ${producer}`;
  return name === null ? number : [element("bdi", name), element("div.muted.small", number)];
}

function howLong({ age_ms: age, timeout_ms: timeout }) {
  return [
    age === null ? element("span.muted", "not known") : duration(age),
    timeout !== null && element("div.muted.small", `times out at ${duration(timeout)}`),
  ];
}

function cells(it) {
  const partition = link(topicUrl(it.topic, { partition: it.partition }), `${it.topic} p${it.partition}`);
  const stop = element("div.muted.small", `readers stop at offset ${it.offset}`);
  return [whose(it), [partition, stop], howLong(it), count(it.held)];
}

// A section that is shown only while there are some.
export function transactionList() {
  const columns = { name: "Whose", place: "Where", "age.number": "Open for", "held.number": "Offsets held back" };
  const rows = table("#transactions.list", columns);
  const node = section("#transactions-section.figures", "Open transactions", null, element("div.card", rows.node));

  function update(transactions) {
    node.hidden = transactions.length === 0;
    rows.show(transactions, (it) => JSON.stringify([it.topic, it.partition, it.offset]), cells);
  }

  node.hidden = true;
  return { node, update };
}
