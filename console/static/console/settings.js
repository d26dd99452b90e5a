// The policy editor's line numbers and unsaved text.

const text = document.querySelector("#policy");
if (text) {
  if (!text.readOnly) keepDraft(text.form);
  const gutter = text.previousElementSibling;
  const follow = () => (gutter.scrollTop = text.scrollTop);
  const number = () => {
    gutter.textContent = text.value.split("\n").map((_, index) => index + 1).join("\n");
    follow();
  };
  text.addEventListener("input", number);
  text.addEventListener("scroll", follow);
  number();

  const line = Number(text.dataset.line);
  if (line) {
    const above = text.value.split("\n").slice(0, line - 1);
    const at = above.reduce((length, each) => length + each.length + 1, 0) + Number(text.dataset.column) - 1;
    text.focus({ preventScroll: true });
    text.setSelectionRange(at, at);
    text.scrollTop = (line - 5) * parseFloat(getComputedStyle(text).lineHeight);
  }

  let sending = false;
  text.form.addEventListener("submit", () => (sending = true));
  addEventListener("beforeunload", (event) => {
    if (!sending && (text.value !== text.defaultValue || "unsaved" in text.form.dataset)) event.preventDefault();
    sending = false;
  });
}

// The tab keeps a copy of unsaved text, which would otherwise be lost when an expired sign-in leads away from it.
function keepDraft(form) {
  const key = `policy draft ${form.dataset.draft}`;
  const { base } = form.elements;
  const keep = () => sessionStorage.setItem(key, JSON.stringify({ text: text.value, base: base.value }));
  if (location.hash === "#saved") {
    sessionStorage.removeItem(key);
    history.replaceState(null, "", location.pathname);
  }
  const kept = JSON.parse(sessionStorage.getItem(key));
  if ("unsaved" in form.dataset) keep();
  else if (kept && kept.text !== text.value) {
    // With its own base version, so that saving it still notices what a colleague has saved since.
    const notice = form.querySelector("#restored");
    const inForce = base.value;
    [text.value, base.value, notice.hidden] = [kept.text, kept.base, false];
    notice.querySelector("button").addEventListener("click", () => {
      [text.value, base.value, notice.hidden] = [text.defaultValue, inForce, true];
      text.dispatchEvent(new Event("input"));
    });
  }
  text.addEventListener("input", () => (text.value === text.defaultValue && !("unsaved" in form.dataset) ? sessionStorage.removeItem(key) : keep()));
}
