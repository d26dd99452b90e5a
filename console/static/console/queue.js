// The inbox's list: live changes, ticks, its scroll position, and keys. No row ever moves under the pointer.

import { alsoAsked, forget, replace } from "./live.js";

const one = (selector, root = document) => root.querySelector(selector);
const ticks = (root = rows) => [...root.querySelectorAll("[name=pick]:enabled")];
const rows = one("#rows");
const batch = one("#batch");
const place = `${document.body.dataset.tenant} ${rows.dataset.place}`;
const ticked = new Set(JSON.parse(sessionStorage.getItem(`ticked ${place}`)));
let newest = null;

// "Tick all" ticks the rows that are there at the time. One that arrives later stays unticked.
function showTicks() {
  if (!batch) return;
  alsoAsked.through = [...ticked].sort()[0]; // ids sort by age
  for (const tick of ticks()) tick.checked = ticked.has(tick.value);
  for (const all of document.querySelectorAll("[data-tick-all]")) {
    const own = ticks(all.closest(".rewind") ?? rows);
    all.checked = own.length > 0 && own.every((tick) => tick.checked);
    all.indeterminate = !all.checked && own.some((tick) => tick.checked);
  }
  const count = ticks().filter((tick) => tick.checked).length;
  Object.assign(one("button", batch), { disabled: !count, textContent: `Decide ${count || ""} together` });
}

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[name=pick], [data-tick-all]")) return;
  for (const { value } of target.name ? [target] : ticks(target.closest(".rewind") ?? rows)) {
    if (target.checked) ticked.add(value);
    else ticked.delete(value);
  }
  sessionStorage.setItem(`ticked ${place}`, JSON.stringify([...ticked]));
  showTicks();
});

// While the pointer is on the list its rows keep their places: arrivals join the end, and departures fade.
function showRows() {
  if (!newest) return;
  if (rows.matches(":hover")) {
    forget(rows);
    const fresh = new Map([...newest.querySelectorAll("[data-row]")].map((row) => [row.pathname, row.parentElement]));
    for (const row of rows.querySelectorAll("[data-row]")) {
      const gone = row.classList.toggle("gone", !fresh.delete(row.pathname));
      for (const tick of row.parentElement.querySelectorAll("input")) tick.disabled = gone;
    }
    if (fresh.size) one(".none", rows)?.remove();
    rows.append(...[...fresh.values()].map((item) => item.cloneNode(true)));
  } else replace(rows, newest);
  showTicks();
}
rows.addEventListener("pointerleave", () => setTimeout(showRows));

document.addEventListener("fresh", ({ detail: page }) => {
  newest = one("#rows", page);
  showRows();
  if (!one("#agents").matches(":hover")) replace(one("#agents"), one("#agents", page));
});

// A key for a decision, pressed on a row that is not the open one, opens that row and then goes to its button.
rows.addEventListener("keydown", (event) => {
  const row = event.target.closest(".item")?.querySelector("[data-row]");
  if (!row || event.ctrlKey || event.metaKey || event.altKey || document.body.dataset.going) return;
  const open = row.hasAttribute("aria-current") && one("#pane").offsetParent;
  if (event.key === "x") one("input", row.parentElement)?.click();
  else if (["a", "s", "d", "n"].includes(event.key) && !open) {
    sessionStorage.setItem(`key ${row.pathname}`, event.key);
    row.click();
  } else return;
  event.preventDefault();
  event.stopPropagation();
});

const pressed = sessionStorage.getItem(`key ${location.pathname}`);
sessionStorage.removeItem(`key ${location.pathname}`);
if (pressed) one(`#pane [data-key="${pressed}"]`)?.focus();

// On a phone the list is hidden behind an open review, and has no position to keep.
addEventListener("pagehide", () => rows.offsetParent && sessionStorage.setItem(`scroll ${place}`, rows.scrollTop));
rows.scrollTop = sessionStorage.getItem(`scroll ${place}`);
if (!one(".listing-only")) one("[aria-current]", rows)?.scrollIntoView({ block: "nearest" });
showTicks();
