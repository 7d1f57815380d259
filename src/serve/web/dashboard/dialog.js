// Asking before a change, and telling how it went.

import { Failure } from "./api.js";
import { button, byId, element, form, patch } from "./dom.js";
import { sentence } from "./format.js";
import { refresh } from "./liveness.js";

const TOAST_MS = 8000;

let toastTimer;

// Good news goes by itself. Anything else stays until it is dismissed.
function toast({ message, tone = "good" }) {
  byId("toast-text").replaceChildren(...message);
  Object.assign(byId("toast"), { hidden: false, className: tone });
  clearTimeout(toastTimer);
  if (tone === "good") toastTimer = setTimeout(dismiss, TOAST_MS);
}

function dismiss() {
  byId("toast").hidden = true;
}

function explain(failure, action, ifUnknown) {
  if (failure.hadNoEffect) return `The ${action} was refused. ${sentence(failure.message)}`;
  return `The ${action} may or may not have happened. ${sentence(failure.message)} ${ifUnknown}`;
}

// Opens a question, and returns the dialog and its confirming button.
//
// `act` runs only on a yes, and resolves to the toast's { message, tone }. `action` is its noun, and
// `ifUnknown` the advice for when no reply tells how it went. After that only an action that
// `isRepeatable` is offered again.
export function ask({ title, content, verb, tone = "primary", action, ifUnknown, isRepeatable = false, act }) {
  const outcome = element("p#outcome.notice.bad", { role: "alert" });
  const cancel = button("#cancel", "Cancel", () => dialog.close());
  const confirm = element(`button#confirm.${tone}`, verb);
  const fields = element("fieldset", ...content);
  const heading = element("h2#question-title", ...title);
  const buttons = element("div.controls.end", cancel, confirm);
  const dialog = element("dialog#question", form("", submit, heading, fields, outcome, buttons));

  async function submit() {
    fields.disabled = confirm.disabled = true;
    patch(outcome);
    // What has been sent cannot be called back.
    patch(cancel, "Close");
    cancel.focus();
    dialog.ariaBusy = "true";
    try {
      toast(await act());
      dialog.close();
    } catch (failure) {
      if (!(failure instanceof Failure)) throw failure;
      const message = explain(failure, action, ifUnknown);
      if (dialog.open) patch(outcome, message);
      else toast({ message: [message], tone: "bad" });
      fields.disabled = confirm.disabled = !failure.hadNoEffect && !isRepeatable;
    }
    dialog.ariaBusy = "false";
    refresh();
  }

  dialog.setAttribute("aria-labelledby", heading.id);
  dialog.onclose = () => dialog.remove();
  // Enter confirms only on the button: not on a question that has just appeared, nor to finish a field.
  fields.onkeydown = (event) => {
    if (event.key === "Enter" && event.target.matches("input")) event.preventDefault();
  };
  cancel.autofocus = !fields.querySelector("input, select, textarea");
  dismiss();
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, confirm };
}

byId("dismiss").onclick = dismiss;
// A question belongs to the page that it was asked on.
addEventListener("hashchange", () => byId("question")?.close());
