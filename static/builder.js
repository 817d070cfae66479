// The filter builder and the column editor.
//
// Controls are added, removed and changed here, at once. The server's responses bring only feedback, such as
// errors and previews. So however late a response is, a form saves what it shows.

// hx-swap="feedback" updates each element that hx-select picks from the response, if the page still has its id.
htmx.defineExtension("feedback", {
  handleSwap(style, target, fragment) {
    if (style !== "feedback") return false;
    for (const update of [...fragment.children]) {
      const shown = document.getElementById(update.id);
      if (shown) Idiomorph.morph(shown, update);
    }
    // A worker is still at part of the feedback, so the form asks again.
    if (target.querySelector("[data-unfinished]")) htmx.trigger(target, "unfinished");
    return [];
  },
});

// Adding and removing lines. Without JavaScript, these buttons submit the form and the server does it.

function fromTemplate(template, numbers) {
  const copy = document.createElement("template");
  copy.innerHTML = template.innerHTML.replace(/__(\w+?)__/g, (_, name) => numbers[name]);
  return copy.content.firstElementChild;
}

function nextLineNumber(editor) {
  const numbers = [...editor.querySelectorAll("[data-line]")].map((line) => Number(line.dataset.line.match(/\d+$/)));
  return Math.max(-1, ...numbers) + 1;
}

function addGroup(builder) {
  let group = 0;
  while (builder.querySelector(`[data-group="${group}"]`)) group++;
  return builder.querySelector(".builder-groups").appendChild(fromTemplate(builder.querySelector("#f-new-group"), { group }));
}

function addColumn(editor, template) {
  return editor.querySelector("#columns").appendChild(fromTemplate(template, { line: nextLineNumber(editor) }));
}

// Each action returns the element that should then have the focus.
const LINE_ACTIONS = {
  addCondition(builder, button) {
    const group = button.closest("[data-group]") ?? addGroup(builder);
    const line = fromTemplate(builder.querySelector("#f-new-line"), { line: nextLineNumber(builder), group: group.dataset.group });
    group.lastElementChild.before(line);
    return line.querySelector("select");
  },
  removeCondition(builder, button) {
    const group = button.closest("[data-group]");
    button.closest("[data-line]").remove();
    if (!group.querySelector("[data-line]")) group.remove();
    return builder.querySelector("#f-add");
  },
  addColumn: (editor) => addColumn(editor, editor.querySelector("#m-new-line")).querySelector("input"),
  removeColumn(editor, button) {
    button.closest("[data-line]").remove();
    return editor.querySelector("#m-add");
  },
  resetColumns(editor, button) {
    editor.querySelector("#columns").replaceChildren();
    for (const template of editor.querySelectorAll("template.default-column")) addColumn(editor, template);
    return button;
  },
};

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  const editor = button?.closest("[data-lines]");
  if (!editor) return;
  event.preventDefault();
  LINE_ACTIONS[button.dataset.action](editor, button).focus();
  editor.querySelectorAll("[data-group]").forEach((group, place) => (group.ariaLabel = `Group ${place + 1}`));
  editor.dispatchEvent(new Event("input", { bubbles: true }));
});

// A condition's field decides its operators, and its operator decides the kind of input. The value is kept.

const controlOf = (line, name) => line.querySelector(`[name$=".${name}"]`);

function updateOperators(line) {
  const [field, key, operator, value] = ["field", "key", "operator", "value"].map((name) => controlOf(line, name));
  key.hidden = key.disabled = field.value !== "metadata";
  const options = document.getElementById(`f-operators-${field.value}`);
  if (!options) return;
  // An untouched line takes the new field's default operator.
  const chosen = value.value || operator.selectedIndex > 0 ? operator.value : null;
  operator.replaceChildren(options.content.cloneNode(true));
  operator.selectedIndex = Math.max(0, [...operator.options].findIndex((option) => option.value === chosen));
}

function updateValueInput(line) {
  const [operator, value, isPresent] = ["operator", "value", "is_present"].map((name) => controlOf(line, name));
  const { input = "text", placeholder = "Value" } = operator.selectedOptions[0].dataset;
  const typed = value.value;
  value.hidden = input === "boolean";
  isPresent.hidden = !value.hidden;
  Object.assign(value, { type: value.hidden ? "text" : input, placeholder });
  // Browsers empty a number or date input whose value has another format.
  if (value.value !== typed) Object.assign(value, { type: "text", value: typed });
}

document.addEventListener("change", ({ target }) => {
  const line = target.closest(".condition");
  if (!line || !target.matches("select")) return;
  if (target === controlOf(line, "field")) updateOperators(line);
  updateValueInput(line);
});

// After typing a value, Enter must not save a half-built rule.
document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (key === "Enter" && target.matches("form[method=post] [data-line] input")) event.preventDefault();
});

// The paths for trying an evaluator are outside its form. Each is copied to a hidden field inside it, so that
// a config that is made next can start from them.
document.addEventListener("input", ({ target }) => {
  if (target.matches("#input-paths .mapped input")) document.getElementById(target.name.replace("try.", "tried.")).value = target.value;
});
