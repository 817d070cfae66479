// The filter builder and the mapping editor: lines of controls that the server redraws.

const mayMorph = Idiomorph.defaults.callbacks.beforeNodeMorphed;
Idiomorph.defaults.callbacks.beforeNodeMorphed = (node, ...rest) =>
  !node.matches?.("[data-no-morph]") && mayMorph(node, ...rest);

// An action button submits its form where there is no script. Here it joins the next redraw of its region.

const waitingActions = new WeakMap();

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  const region = button?.closest("[hx-post]");
  if (!region) return;
  event.preventDefault();
  waitingActions.set(region, [...(waitingActions.get(region) ?? []), [button.name, button.value]]);
  region.dispatchEvent(new Event("act"));
});

document.addEventListener("htmx:configRequest", ({ target: region, detail }) => {
  const action = waitingActions.get(region)?.shift();
  if (!action) return;
  detail.formData.set(...action);
  const before = new Set(region.querySelectorAll("[data-line]"));
  const onSwap = (event) => {
    if (event.target !== region) return;
    region.removeEventListener("htmx:afterSwap", onSwap);
    const added = [...region.querySelectorAll("[data-line]")].find((line) => !before.has(line));
    if (added) added.querySelector("select, input:not([type=hidden])").focus();
    // The button that was pressed may be gone, and the keyboard's place with it.
    else if (document.activeElement === document.body) region.querySelector(`[name="${action[0]}"][value=add]`)?.focus();
  };
  region.addEventListener("htmx:afterSwap", onSwap);
});

// A redraw can change the filter, as when a condition is removed, so a preview around it must follow.
document.addEventListener("htmx:afterRequest", ({ target, detail }) => {
  const isTyping = detail.requestConfig.triggeringEvent?.type === "input";
  if (target.matches(".builder") && !isTyping) target.dispatchEvent(new Event("redrawn", { bubbles: true }));
});

// After typing a value, Enter must not save a half-built rule.
document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (key === "Enter" && target.matches("form[method=post] [data-line] input")) event.preventDefault();
});

// A path that is typed beside an evaluator's form goes with it, whether or not it has been tried.
document.addEventListener("input", ({ target }) => {
  if (target.matches("#input-paths .mapped input")) document.getElementById(target.name.replace("try.", "tried.")).value = target.value;
});
