// What every page does: times that tick, copy buttons, menus, the theme and the keyboard.

const all = (selector) => [...document.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);
const { now } = document.body.dataset;

// Back and Reload open a page that answered a form afresh. Otherwise the browser would want to send the form again.
const { reopensAt } = document.documentElement.dataset;
if (reopensAt) history.replaceState(null, "", reopensAt);

// Deadlines are the server's, so they are counted by its clock.
const skew = now ? Date.parse(now) - Date.now() : 0;

function span(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} d`;
}

setInterval(() => {
  for (const time of all("time[data-ago], time[data-left]")) {
    const ahead = Date.parse(time.dateTime) - Date.now() - skew;
    const text = "ago" in time.dataset ? `${span(-ahead)} ago` : ahead > 0 ? `${span(ahead)} left` : "expired";
    if (time.textContent !== text) time.textContent = text;
  }
}, 1000);

async function copy(button) {
  const code = button.parentElement.querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Plain HTTP has no clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  document.cookie = `theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
}

document.addEventListener("click", ({ target }) => {
  for (const menu of all(".menu[open]")) if (!menu.contains(target)) menu.open = false;
  if (target.closest("[data-copy]")) copy(target.closest("[data-copy]"));
  if (target.closest("[data-theme-toggle]")) switchTheme();
  if (target.closest("[data-shortcuts]")) one("#shortcuts").showModal();
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// A thread with many runs opens at its latest.
for (const canvas of all(".canvas")) if (canvas.querySelectorAll(".heading").length > 3) canvas.scrollLeft = canvas.scrollWidth;

function moveRow(by) {
  const rows = all("[data-row]").filter((row) => row.offsetParent);
  const focused = rows.indexOf(document.activeElement.closest(".item")?.querySelector("[data-row]") ?? document.activeElement);
  const from = focused >= 0 ? focused : rows.findIndex((row) => row.hasAttribute("aria-current"));
  // With no row to start from, as after a decision, the list stays where it is scrolled to.
  const top = one("#rows")?.getBoundingClientRect().top ?? 0;
  const to = from >= 0 ? from + by : rows.findIndex((row) => row.getBoundingClientRect().top >= top);
  rows[Math.min(Math.max(to, 0), rows.length - 1)]?.focus();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Escape") {
    for (const menu of all(".menu[open]")) menu.open = false;
    if (target.matches("input, textarea")) target.blur();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input:not([type=checkbox]), textarea, select")) return;
  const { going } = document.body.dataset; // queue.js leaves the key after `g` alone
  document.body.dataset.going = key === "g" ? "yes" : "";
  if (going) all("[data-go]").find((link) => link.dataset.go === key)?.click();
  else if (key === "j" || key === "k") moveRow(key === "j" ? 1 : -1);
  else if (key === "?") one("#shortcuts")?.showModal();
  else {
    // A key only moves the focus. Nothing is decided by one stray press.
    const control = all("[data-key]").find((element) => element.dataset.key === key);
    if (!control) return;
    control.focus();
  }
  event.preventDefault();
});
