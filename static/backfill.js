// The dates of a backfill's period are days in the reader's zone.
for (const form of document.querySelectorAll("form.period")) {
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  form.elements.zone.value = timeZone;
  form.querySelector("[data-zone]").textContent = timeZone;
}
