// Live changes to the inbox. Nothing that can be clicked ever moves under the pointer, and a note is never lost.

import { forget, replace } from "./live.js";

const one = (selector, root = document) => root.querySelector(selector);
const rows = one("#rows");
let newest = null;

// While the pointer is on the list its rows keep their places: arrivals join the end, and departures fade.
function showRows() {
  if (!newest) return;
  if (!rows.matches(":hover")) return replace(rows, newest);
  forget(rows);
  const fresh = new Map([...newest.querySelectorAll("[data-row]")].map((row) => [row.pathname, row]));
  for (const row of rows.querySelectorAll("[data-row]")) {
    row.classList.toggle("gone", !fresh.delete(row.pathname));
  }
  if (fresh.size) one(".none", rows)?.remove();
  rows.append(...[...fresh.values()].map((row) => row.cloneNode(true)));
}
rows.addEventListener("pointerleave", () => setTimeout(showRows));

function keepDraft() {
  const { key } = one("#pane").dataset;
  const note = one("#note");
  if (!note) return sessionStorage.removeItem(`note ${key}`);
  note.value ||= sessionStorage.getItem(`note ${key}`) ?? "";
  note.addEventListener("input", () => sessionStorage.setItem(`note ${key}`, note.value));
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
  if (!one("#note", pane)) return;
  const open = Boolean(one("#note", fresh));
  const stale = open && fresh.dataset.version !== pane.dataset.version;
  one("#stale").hidden = !stale;
  if (stale || !open) for (const button of pane.querySelectorAll(".decide .actions button")) button.disabled = true;
}

document.addEventListener("fresh", ({ detail: page }) => {
  newest = one("#rows", page);
  showRows();
  showPane(one("#pane", page));
});
keepDraft();
