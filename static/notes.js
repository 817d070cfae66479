// The keys for writing a note on a session or row, and for stepping through its list.
{
  const form = () => document.querySelector("[data-note-form]");
  const isWritten = () => Boolean(form()?.elements.text.value.trim());

  function showChosenMessage() {
    const chosen = form()?.elements.position?.selectedOptions[0]?.dataset.message;
    for (const message of document.querySelectorAll(".transcript > [id]")) message.classList.toggle("is-noted", message.id === chosen);
  }

  function chooseMessage(step) {
    const select = form()?.elements.position;
    if (!select) return;
    select.selectedIndex = Math.min(Math.max(select.selectedIndex + step, 0), select.length - 1);
    showChosenMessage();
    document.querySelector(".is-noted")?.scrollIntoView({ block: "center" });
  }

  function follow(key) {
    // Leaving would lose the text, so the cursor goes back to it.
    if (isWritten()) form().elements.text.focus();
    else document.querySelector(`.note-writer [data-key=${key}]`).click();
  }

  const KEYS = {
    n: () => form()?.elements.text.focus(),
    j: () => follow("j"),
    k: () => follow("k"),
    "]": () => chooseMessage(1),
    "[": () => chooseMessage(-1),
  };

  function onKey(event) {
    if (!document.querySelector(".note-writer") || event.isComposing) return;
    const { key, target } = event;
    const isInForm = form()?.contains(target);
    const hasModifier = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
    const isTyping = target.matches("input:not([type=checkbox]), textarea, select");
    if (key === "Enter" && hasModifier && form() && (isInForm || !isTyping)) {
      if (!form().inert) form().elements.next.click();
    } else if (key === "Escape" && (isInForm || isWritten())) {
      // The key would otherwise also close a row's panel.
      event.stopPropagation();
      target.blur();
    } else if (KEYS[key.toLowerCase()] && !hasModifier && !isTyping) {
      KEYS[key.toLowerCase()]();
    } else {
      return;
    }
    event.preventDefault();
  }

  // The browser suggests whole values, so each suggestion begins with the names that are already typed.
  function suggestNextName({ target }) {
    if (target !== form()?.elements.failure_modes) return;
    const typed = target.value.match(/^.*,\s*/)?.[0] ?? "";
    for (const option of target.list.options) option.value = typed + option.dataset.name;
  }

  document.addEventListener("keydown", onKey, { capture: true });
  document.addEventListener("input", suggestNextName);
  for (const name of ["change", "htmx:afterSwap"]) document.addEventListener(name, showChosenMessage);
  if (location.hash === "#write") {
    history.replaceState(null, "", location.pathname + location.search);
    form()?.elements.text.focus({ preventScroll: true });
  }
}
