// The policy editor's line numbers and unsaved text, and secrets that are shown once.

// Reloading must not send the form again and make a second secret.
const once = document.querySelector("[data-once]");
if (once) history.replaceState(null, "", once.dataset.once);

const text = document.querySelector("#policy");
if (text) {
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
