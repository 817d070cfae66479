// Reviewing from the keyboard. Key presses and clicks are queued, so each acts on the page that the one before
// it led to, however fast they come. The queue must await each save, so this form is not sent by hx-boost.
{
  const SIGNED_OUT = 401;
  const queue = [];
  let isBusy = false;
  let isEdited = false;

  const form = () => document.getElementById("review");
  const isField = (element) => element.matches("input, textarea, select, [contenteditable]");
  const notice = document.getElementById("request-problem");

  function dropQueue() {
    const lost = queue.splice(0).length;
    return lost ? `${lost} later key ${lost > 1 ? "presses were" : "press was"} not applied.` : "";
  }

  async function save(button) {
    const sent = form();
    const body = new URLSearchParams(new FormData(sent, button));
    // What is typed from now on waits for the next page.
    document.activeElement.blur();
    let response, page;
    let html = "";
    try {
      response = await fetch(sent.action, { method: "POST", body, signal: AbortSignal.timeout(30000) });
      html = await response.text();
      page = new DOMParser().parseFromString(html, "text/html");
    } catch {
      response = Response.error();
    }
    if (response.ok && new URL(response.url).pathname.endsWith("/rows/copy")) {
      isEdited = false;
      return void (queue.splice(0), setTimeout(() => location.assign(response.url)));
    }
    if (!page?.getElementById("review")) {
      // The only other page that a save leads to is the sign-in.
      const detail = { status: response.ok ? SIGNED_OUT : response.status, html, more: dropQueue() };
      return document.dispatchEvent(new CustomEvent("review:failed", { detail }));
    }
    document.querySelector(".sheet").replaceWith(page.querySelector(".sheet"));
    isEdited = false;
    notice.hidden = response.ok;
    if (form().action !== sent.action) {
      history.pushState(null, "", form().action);
      scrollTo(0, 0);
    }
    if (!response.ok) notice.textContent = `Not saved. The form says why. ${dropQueue()}`;
  }

  // Replays a queued key press into the field that an earlier key has focused in the meantime.
  function type(field, { key, ctrlKey }) {
    if (key === "Escape") return field.blur();
    if (key === "Enter" && (ctrlKey || field.matches("input"))) return save();
    if (key === "Backspace") field.value = field.value.slice(0, -1);
    else if (key === "Enter" || [...key].length === 1) field.setRangeText(key === "Enter" ? "\n" : key, field.selectionStart, field.selectionEnd, "end");
    isEdited = true;
  }

  const controlFor = (key) => [...form().querySelectorAll("[data-keys]")].find((each) => each.dataset.keys.split(" ").includes(key.length === 1 ? key.toLowerCase() : key));

  function press(stroke) {
    if (isField(document.activeElement)) return type(document.activeElement, stroke);
    const control = controlFor(stroke.key);
    if (!control || control.disabled) return;
    if (control.matches("button")) return save(control);
    if (control.matches("a")) return void (queue.splice(0), setTimeout(() => control.click()));
    const field = control.querySelector("input, textarea");
    field.focus();
    field.setSelectionRange(field.matches("input") ? 0 : field.value.length, field.value.length);
  }

  async function enqueue(action) {
    queue.push(action);
    if (isBusy) return;
    isBusy = true;
    try {
      while (queue.length) await queue.shift()();
    } finally {
      isBusy = false;
    }
  }

  document.addEventListener("keydown", (event) => {
    const { key, target, altKey } = event;
    const ctrlKey = event.ctrlKey || event.metaKey;
    if (event.isComposing || altKey || (ctrlKey && key !== "Enter")) return;
    if (isField(target)) {
      if (!form().contains(target) || !(key === "Escape" || (key === "Enter" && ctrlKey))) return;
    } else if (isBusy ? key === "Tab" || /^F\d/.test(key) : !controlFor(key)) return;
    event.preventDefault();
    // A key that is held down must not judge row after row.
    if (!event.repeat) enqueue(() => press({ key, ctrlKey }));
  });

  document.addEventListener("submit", (event) => {
    if (event.target !== form()) return;
    event.preventDefault();
    const { name, value } = event.submitter ?? {};
    enqueue(() => save([...form().querySelectorAll("button")].find((each) => each.name === name && each.value === value)));
  });

  document.addEventListener("input", ({ target }) => (isEdited ||= form().contains(target)));
  addEventListener("beforeunload", (event) => (isBusy || isEdited || form().matches("[data-unsaved]")) && event.preventDefault());
  addEventListener("popstate", () => location.hash || location.reload());
  // The form's URL names the round's rows, so that a reload shows the same ones.
  history.replaceState(null, "", form().action);
}
