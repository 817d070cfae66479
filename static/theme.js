// Light or dark. This runs before the first paint, and follows the system's theme until the user picks the other.
const systemDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (systemDark.matches ? "dark" : "light");

function applyTheme() {
  const theme = localStorage.getItem("theme") ?? systemTheme();
  document.documentElement.dataset.bsTheme = theme;
  document.documentElement.classList.toggle("dark-mode", theme === "dark"); // for the API reference
}

document.addEventListener("click", (event) => {
  if (!event.target.closest("[data-toggle-theme]")) return;
  const theme = document.documentElement.dataset.bsTheme === "dark" ? "light" : "dark";
  if (theme === systemTheme()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", theme);
  applyTheme();
});
systemDark.addEventListener("change", applyTheme);
applyTheme();
