// One key of a stateful group.

import { groupPath, read } from "./api.js";
import { element, patch } from "./dom.js";
import { sentence } from "./format.js";
import { valueCell } from "./record-rows.js";
import { withQuery } from "./urls.js";

export function keyPage(route, signal) {
  const body = element("div", "Loading…");
  const query = { key: route.key, key_base64: route.keyBase64 };
  read(withQuery(`${groupPath(route)}/state/key`, query), signal).then(
    ({ held }) => patch(body, ...held.flatMap((it) => (it.state ? valueCell(it.state) : []))),
    (failure) => patch(body, sentence(failure.message)),
  );
  return { node: element("div", element("h1.title", route.key ?? route.keyBase64), body) };
}
