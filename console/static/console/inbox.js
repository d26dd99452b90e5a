// The open review or effect. A note is never lost, and nothing is decided on evidence that is out of date.

import { replace } from "./live.js";

const one = (selector, root = document) => root.querySelector(selector);
const NO_RESULT = "No result is given, so the agent will learn only that the call happened. You can add one later. Go on?";
const FOREIGN = "That call is of another conversation, and its result may be another customer's. Hand it to this agent?";

function keepDraft() {
  const { key } = one("#pane").dataset;
  for (const name of ["note", "message", "result"]) {
    const [box, stored] = [one(`#pane textarea[name=${name}]`), `${name} ${key}`];
    if (!box) {
      sessionStorage.removeItem(stored);
      continue;
    }
    box.value ||= sessionStorage.getItem(stored) ?? "";
    if (box.value && box.closest("details")) box.closest("details").open = true;
    box.addEventListener("input", () => sessionStorage.setItem(stored, box.value));
  }
}

// The evidence on screen is never swapped, since a decision is tied to it. If it is outdated, the buttons go dead.
function showPane(fresh) {
  const pane = one("#pane");
  if (!pane.dataset.key && fresh.dataset.key) {
    pane.replaceWith(fresh.cloneNode(true));
    one("#pane").inert = true; // for a moment, so that a click meant for the empty page decides nothing
    setTimeout(() => (one("#pane").inert = false), 700);
    return keepDraft();
  }
  if (!pane.dataset.key) return replace(pane, fresh);
  if (!one("#note", pane)) return;
  const open = Boolean(one("#note", fresh));
  const stale = open && fresh.dataset.version !== pane.dataset.version;
  one("#stale").hidden = !stale;
  if (stale || !open) for (const button of pane.querySelectorAll(".decide .actions button")) button.disabled = true;
}

document.addEventListener("fresh", ({ detail: page }) => showPane(one("#pane", page)));

// console.js asks the question. It depends on what is typed and chosen, so it is set just before.
document.addEventListener("submit", ({ submitter, target: { elements } }) => {
  if (submitter?.dataset.key !== "s") return;
  const foreign = "foreign" in (elements.effect?.selectedOptions[0] ?? submitter).dataset;
  const resultless = "needsResult" in submitter.dataset && !elements.result.value.trim();
  submitter.dataset.confirm = resultless ? NO_RESULT : foreign ? FOREIGN : "";
}, true);

// Colleagues are told who has a review open, and their "Next review" passes over it.
function sayOpen(open) {
  const form = one("#note")?.form;
  if (!form || !one("#pane").offsetParent) return;
  const headers = { "X-CSRFToken": form.elements.csrfmiddlewaretoken.value, "X-Live": "1" };
  const request = { method: "POST", headers, body: new URLSearchParams(open ? {} : { left: "" }), keepalive: true };
  fetch(one("#pane").dataset.presence, request).catch(() => {}); // the next report will do
}
addEventListener("pageshow", () => sayOpen(true));
addEventListener("pagehide", () => sayOpen(false));
setInterval(() => sayOpen(true), 20000);

keepDraft();
