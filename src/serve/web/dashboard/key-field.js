// The field that leads to a key's page.

import { element, form, select } from "./dom.js";
import { keyUrl } from "./urls.js";

// `route` names the group, and the key that is shown if there is one. `onSame` is called for that key.
export function keyField(route, onSame) {
  const input = element("input#key", { type: "search", placeholder: "Key", ariaLabel: "Key", required: true });
  const kind = select("#key-kind", [["key", "text"], ["key_base64", "base64"]]);

  function submit() {
    if (route.isKey && route[kind.value] === input.value) onSame();
    else location.hash = keyUrl(route, { [kind.value]: input.value });
  }

  kind.ariaLabel = "How the key is written";
  if (route.isKey) {
    kind.value = route.key_base64 === null ? "key" : "key_base64";
    input.value = route[kind.value] ?? "";
  }
  return form(".joined.key-field", submit, input, kind, element("button#look-up", "Look up"));
}
