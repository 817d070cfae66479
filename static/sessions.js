// The list of sessions. The selection is kept here, because new arrivals can push a session off the page.

{
  const selected = new Set();
  const boxes = () => [...document.querySelectorAll("input[form=pick][name=session]")];
  const setSelected = (box, isSelected) => (isSelected ? selected.add(box.value) : selected.delete(box.value));

  function showSelection() {
    const count = document.getElementById("selected-count");
    const all = document.getElementById("select-sessions");
    for (const box of boxes()) box.checked = selected.has(box.value);
    if (all) all.checked = boxes().every((box) => box.checked);
    const words = selected.size ? `${selected.size} selected` : "";
    if (count && count.textContent !== words) count.textContent = words;
  }

  document.addEventListener("change", ({ target }) => {
    if (target.matches("#conditions [data-submits]")) target.form.requestSubmit();
    if (target.matches("input[form=pick]")) setSelected(target, target.checked);
    if (target.id === "select-sessions") {
      if (target.checked) boxes().forEach((box) => setSelected(box, true));
      else selected.clear();
    }
    showSelection();
  });

  document.addEventListener("formdata", ({ target, formData }) => {
    if (target.id !== "pick") return;
    formData.delete("session");
    for (const id of selected) formData.append("session", id);
  });

  document.addEventListener("htmx:afterSwap", showSelection);
  // After Back, the browser has ticked the boxes again.
  window.addEventListener("pageshow", () => {
    for (const box of boxes()) setSelected(box, box.checked);
    showSelection();
  });
}
