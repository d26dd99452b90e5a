// Keeps a page current. The socket only says "read again"; each [data-live] element is then replaced by its new self.

const one = (selector, root = document) => root.querySelector(selector);
const { tenant, inbox, attention } = document.body.dataset;
const SILENCE = 40000; // the server speaks every 15 s
const PAUSE = 250; // between reads, so that a burst of events costs few

function show(state) {
  const light = one("#connection");
  light.dataset.state = state;
  light.textContent = { live: "Live", lost: "Offline" }[state];
  one("#offline").hidden = state === "live";
}

class NoAccess extends Error {}

async function read(address) {
  const response = await fetch(address, { headers: { "X-Live": "1" }, signal: AbortSignal.timeout(20000) });
  if (response.redirected || response.status === 404) throw new NoAccess();
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response;
}

function showAttention({ total, alarm: raised, alerts }) {
  Object.assign(one("#alert-count"), { textContent: alerts, hidden: !alerts });
  document.title = (total ? `(${total}) ` : "") + document.title.replace(/^\(\d+\) /, "");
  Object.assign(one("#waiting"), { textContent: total, hidden: !total });
  // An alarm that comes or goes must not shift the page: a late one lies over it, and a cleared one keeps its room.
  const alarm = one("#alarm");
  if (raised && alarm.hidden) alarm.classList.add("late");
  if (raised && one("a", alarm).getAttribute("href") !== raised.url) {
    one("strong", alarm).textContent = raised.title;
    one("span", alarm).textContent = raised.text;
    one("a", alarm).href = raised.url;
  }
  alarm.hidden &&= !raised;
  alarm.classList.toggle("cleared", !raised);
}

const drawn = new WeakMap();
const essence = (element) => element.innerHTML.replace(/(<time[^>]*>)[^<]*|name="csrfmiddlewaretoken" value="\w+"/g, "$1");

export function replace(region, fresh) {
  if ((drawn.get(region) ?? essence(region)) === essence(fresh)) return;
  drawn.set(region, essence(fresh));
  const focused = region.contains(document.activeElement) && document.activeElement.getAttribute("href");
  const scrolled = [...region.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  region.replaceChildren(...fresh.cloneNode(true).childNodes);
  region.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
  if (focused) one(`[href="${CSS.escape(focused)}"]`, region)?.focus({ preventScroll: true });
}

export const forget = (region) => drawn.set(region, "");

// What a page's own script adds to the query of each read.
export const alsoAsked = {};

async function update() {
  showAttention(await (await read(attention)).json());
  if (!one("[data-live]")) return;
  const source = new URL(one("[data-source]")?.dataset.source ?? location.href, location.href);
  for (const [name, value] of Object.entries(alsoAsked)) if (value) source.searchParams.set(name, value);
  const text = await (await read(source)).text();
  const fresh = new DOMParser().parseFromString(text, "text/html");
  document.dispatchEvent(new CustomEvent("fresh", { detail: fresh }));
  for (const region of document.querySelectorAll("[data-live='']")) {
    if (fresh.getElementById(region.id)) replace(region, fresh.getElementById(region.id));
  }
}

let socket;
let reading = false;
let again = false;
let leaving = false;

async function refresh() {
  again = true;
  if (reading) return;
  reading = true;
  while (again && !leaving) {
    again = false;
    try {
      await update();
      if (socket.readyState === WebSocket.OPEN) show("live");
    } catch (error) {
      if (leaving) break;
      // The tenant's own inbox says why, or asks for a sign-in.
      if (error instanceof NoAccess) return location.assign(inbox);
      show("lost");
    }
    await new Promise((resolve) => setTimeout(resolve, PAUSE));
  }
  reading = false;
}

function connect(failures) {
  let watchdog;
  const mine = (socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/live?tenant=${tenant}`));
  const lost = () => {
    clearTimeout(watchdog);
    mine.onclose = mine.onmessage = null;
    mine.close();
    if (!leaving) show("lost");
    // Also finds out whether access has ended, and keeps a page current behind a proxy that drops sockets.
    refresh();
    setTimeout(() => connect(failures + 1), Math.min(500 * 2 ** failures, 8000) * (0.5 + Math.random()));
  };
  watchdog = setTimeout(lost, SILENCE);
  mine.onclose = lost;
  // The first message comes once the server is listening, so the read that follows misses nothing.
  mine.onmessage = () => {
    failures = 0;
    clearTimeout(watchdog);
    watchdog = setTimeout(lost, SILENCE);
    refresh();
  };
}

// Signing out or deciding is a navigation of its own, which a late read must not overtake.
document.addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.method !== "post" || "download" in event.target.dataset) return;
  leaving = true;
  setTimeout(() => (leaving = false), 5000);
});
addEventListener("offline", () => socket?.onclose?.());

if (tenant) connect(0);
