// The config form. As in builder.js, its controls change at once and never wait for the server.

// An input has one path for recorded answers and one for a candidate's. The one that is not shown waits in
// data-other-path, so switching back restores what was typed.
document.addEventListener("change", ({ target }) => {
  if (target.name !== "candidate.provider") return;
  const isReplay = Boolean(target.value);
  const shown = target.form.elements.paths_for;
  if (isReplay === (shown.value === "fresh")) return;
  shown.value = isReplay ? "fresh" : "recorded";
  const settings = document.getElementById("candidate-settings");
  settings.hidden = settings.disabled = !isReplay;
  document.getElementById("candidate-hint").hidden = isReplay;
  for (const path of target.form.querySelectorAll("#choices [data-other-path]")) {
    [path.value, path.dataset.otherPath] = [path.dataset.otherPath, path.value];
  }
  // A replay takes no tag rules. Those that are filled in stay in view, so that they can be cleared.
  for (const rules of target.form.querySelectorAll("#choices .tag-rules")) {
    rules.hidden = isReplay && ![...rules.querySelectorAll("[name$='.tag']")].some((tag) => tag.value);
  }
});

// Only a simulated user has settings.
document.addEventListener("change", ({ target }) => {
  if (target.name !== "candidate.user.provider") return;
  const settings = document.getElementById("simulated-user");
  settings.hidden = settings.disabled = !target.value;
});

// An evaluator's tag rules always end in an empty line, where another can be typed.
document.addEventListener("input", ({ target }) => {
  const line = target.closest(".tag-rule");
  if (!line || !target.name.endsWith(".tag") || line.nextElementSibling.matches(".tag-rule")) return;
  const next = line.cloneNode(true);
  for (const control of next.querySelectorAll("[name]")) {
    control.name = control.name.replace(/\d+(?=\.\w+$)/, (number) => Number(number) + 1);
    control.value = control.options?.[0].value ?? "";
  }
  line.after(next);
});
