// What every page shares: local times, live refreshes, menus and copy buttons.

// Times are shown in the browser's time zone.

const exactTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const shortTime = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const shortDate = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

function describeTime(moment) {
  const seconds = Math.round((Date.now() - moment) / 1000);
  if (seconds < -1 && seconds > -120) return `in ${-seconds} s`;
  if (seconds >= -1 && seconds < 60) return "just now";
  if (seconds > 0 && seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  return (Math.abs(seconds) < 300 * 86400 ? shortTime : shortDate).format(moment);
}

function showLocalTimes() {
  for (const time of document.querySelectorAll("time[datetime]")) {
    const moment = new Date(time.dateTime);
    time.textContent = describeTime(moment);
    time.title = exactTime.format(moment);
  }
  // The dates in a backfill's form are days in this zone too.
  for (const form of document.querySelectorAll("form.period")) {
    form.elements.zone.value = form.querySelector("[data-zone]").textContent = exactTime.resolvedOptions().timeZone;
  }
}

document.addEventListener("htmx:afterSwap", showLocalTimes);
showLocalTimes();

// A live page fetches itself again and morphs into the response, so focus and scroll stay where they are.

const REFRESH_MS = 2000;

// A morph leaves alone what the user has opened or typed, and what a script has filled in (data-keep).
Idiomorph.defaults.callbacks.beforeAttributeUpdated = (name) => name !== "open";
Idiomorph.defaults.callbacks.beforeNodeMorphed = (node) => !node.matches?.("input, select, textarea, [data-keep]");

// Refreshes pause in a hidden tab, and while text is selected, since they would lose the selection.
const shouldPause = () => document.hidden || !getSelection().isCollapsed;

function keepLive() {
  const livePage = document.querySelector("[data-live]");
  if (!livePage) return;
  let sentAt;
  const refreshAfter = (delay) =>
    setTimeout(() => (shouldPause() ? refreshAfter(500) : htmx.trigger(livePage, "refresh")), delay);
  const onRefresh = (name, handle) =>
    livePage.addEventListener(name, (event) => event.target === livePage && handle(event));
  onRefresh("htmx:beforeSend", () => (sentAt = performance.now()));
  onRefresh("htmx:beforeSwap", (event) => (event.detail.shouldSwap &&= !shouldPause()));
  // A slow page is asked for less often, so that open tabs cannot swamp the server.
  onRefresh("htmx:afterRequest", () => refreshAfter(Math.max(REFRESH_MS, 5 * (performance.now() - sentAt))));
  refreshAfter(REFRESH_MS);
}

document.addEventListener("page:replaced", keepLive);
keepLive();

// Menus and copy buttons.

async function copy(button) {
  const text = button.closest(".snippet").querySelector("pre");
  // Browsers offer no clipboard over plain HTTP, except on localhost.
  if (!navigator.clipboard) return getSelection().selectAllChildren(text);
  await navigator.clipboard.writeText(text.textContent);
  const label = button.querySelector("span");
  label.textContent = "Copied";
  setTimeout(() => (label.textContent = "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  const button = target.closest("[data-copy]");
  if (button) copy(button);
});

document.addEventListener("keydown", ({ key }) => {
  const menu = document.querySelector(".menu[open]");
  if (key !== "Escape" || !menu) return;
  menu.open = false;
  menu.querySelector("summary").focus();
});
