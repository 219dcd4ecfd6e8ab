// What the dashboard asks and tells: confirmations, the token prompt and the outcome of an action.

import { byId, h, update } from "./dom.js";

/**
 * Shows a modal form. The dialog is removed once it has closed.
 * @param {string} label @param {Child[]} children
 */
function open(label, ...children) {
  const dialog = h("dialog", { "aria-label": label }, h("form", { method: "dialog" }, children));
  document.body.append(dialog);
  dialog.showModal();
  /** @type {Promise<string>} */
  const closed = new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue)));
  return { dialog, closed: closed.finally(() => dialog.remove()) };
}

/**
 * Cancel has the focus, so that a stray Enter changes nothing.
 * @param {{ title: string, body: Child, verb: string, destroys?: boolean }} question
 */
export async function confirm({ title, body, verb, destroys }) {
  const cancel = h("button", { autofocus: true }, "Cancel");
  const agree = h("button", { value: "yes", class: destroys ? "destroys" : "primary" }, verb);
  return (await open(title, h("h2", {}, title), body, h("footer", {}, cancel, agree)).closed) === "yes";
}

/** @param {string | null} refusal Why the last one wasn't taken. */
export async function askForToken(refusal) {
  // What a header can carry.
  const pattern = "\\s*[!-~]+\\s*";
  const input = h("input", { type: "password", required: true, pattern, autocomplete: "current-password" });
  const { dialog, closed } = open(
    "Token",
    h("h2", {}, "This relay needs its token"),
    h("p", {}, "It is ", h("code", {}, "token"), " in the relay's config. This tab keeps it until you close it."),
    h("label", {}, "Token", input),
    refusal && h("p", { class: "note bad", role: "alert" }, `Refused: ${refusal}.`),
    h("footer", {}, h("button", { class: "primary" }, "Continue")),
  );
  dialog.addEventListener("cancel", (event) => event.preventDefault());
  await closed;
  return input.checkValidity() ? input.value.trim() : "";
}

let newsTimer = 0;

/** Bad news, and news of work under way, stays until it is dismissed or replaced. @param {string} text @param {"good" | "busy" | "bad"} tone */
export function tell(text, tone = "good") {
  clearNews();
  update(byId("news"), h("p", { class: tone }, text, h("button", { class: "quiet", onclick: clearNews }, "Dismiss")));
  if (tone === "good") newsTimer = setTimeout(clearNews, 6000);
}

export function clearNews() {
  clearTimeout(newsTimer);
  update(byId("news"));
}
