"""Each page in the URL table passes axe-core in both themes, and fits a wide screen and a phone."""

from importlib.resources import files

import pytest
from django.urls import URLResolver, reverse

from autopop.views.urls import urlpatterns
from e2e import awkward_team
from e2e.steps import PROMOTE
from tests.helpers.fake_provider import FakeProvider

# Any other address is opened, and must answer with a page.
ACTIONS = {"add_by_rule", "cancel_pick", "run_rule", "pause_rule", "cancel_rule_backfill", "switch_config"}
ACTIONS |= {"start_run", "retry_run", "rescore_run", "cancel_run", "cancel_import", "test_channel"}
ACTIONS |= {"change_role", "revoke_invitation", "sign_out", "openid_connect_login", "openid_connect_callback"}
ACTIONS |= {"new_session_note", "new_row_note", "run_snapshot", "group_notes", "ungroup_notes"}
ACTIONS |= {"new_result_note", "switch_topics", "switch_coverage_on", "fill_gap", "cancel_sample"}
FRAGMENTS = {"filter_builder", "count_sessions", "count_rule_backfill", "run_distribution", "session_rules"}
FRAGMENTS |= {"similar_sessions", "coverage_line"}
DOWNLOADS = {"export_rows", "export_results", "export_definitions"}
# An installation has these only before its first admin, or for one reset. They share the invitation's frame.
ONE_TIME = {"first_admin", "set_password"}
REDIRECTS = {None, "home", "next_session", "previous_session", "next_row", "previous_row"}
REDIRECTS |= {"next_result", "previous_result"}
NOT_OPENED = ACTIONS | FRAGMENTS | DOWNLOADS | ONE_TIME | REDIRECTS
SIGNED_OUT = {"sign_in", "forgotten_password", "invitation"}
QUERIES = {
    "dataset": "?open={row}",
    "source_usage": "?by=metadata.topic&days=all",
    "config": "?breakdown=metadata.topic",
    "agreement_rows": "?part=passed&part=fail&part=fail",
    "edit_rows": "?all=true",
    "copy_rows": "?all=true",
    "delete_rows": "?all=true",
}

WIDE, PHONE = {"width": 1440, "height": 900}, {"width": 390, "height": 844}
AXE = files("axe_playwright_python").joinpath("axe.min.js")
# Only the rules that can find something serious are run, and the sidebar is left to the home page.
FAULTS = """async ([theme, only, isHome]) => {
  const root = document.documentElement;
  localStorage.setItem("theme", theme);
  if (root.dataset.bsTheme !== theme) applyTheme();
  const isLoading = () =>
    document.querySelector(".htmx-request") || document.body.textContent.includes("Working out the figures");
  for (let waits = 0; isLoading(); waits++) {
    if (waits > 300) return ["It never finished loading."];
    await new Promise((resume) => setTimeout(resume, 100));
  }
  for (const transition of document.getAnimations()) transition.cancel();

  const runOnly = only ?? axe._audit.rules
    .filter(({ id, enabled, tags }) => (enabled && !tags.includes("experimental")) || id === "target-size")
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .map(({ id }) => id);
  const options = { runOnly, resultTypes: ["violations"], preload: false, selectors: false };
  const { violations } = await axe.run({ exclude: isHome ? [] : [".sidebar"] }, options);
  const faults = violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${theme}: ${id}: ${html}`));
  if (root.scrollWidth > root.clientWidth) faults.push(`${root.scrollWidth} pixels wide in ${innerWidth}`);
  for (const cell of document.querySelectorAll("main td")) {
    const spills = cell.scrollWidth > cell.clientWidth + 1 && getComputedStyle(cell).overflowX === "visible";
    if (spills) faults.push(`spills out of its cell in ${innerWidth}: ${cell.outerHTML.slice(0, 200)}`);
  }
  return faults;
}"""


def routes(patterns, parameters=()):
    for pattern in patterns:
        names = (*parameters, *pattern.pattern.converters)
        if isinstance(pattern, URLResolver):
            yield from routes(pattern.url_patterns, names)
        elif pattern.name not in NOT_OPENED:
            yield pattern.name, names


def addresses(values):
    differences = {"steps": {"session": values["traced"]}, "import": {"job": values["imported"]}}
    found = {"status": reverse("status")}
    for name, parameters in routes(urlpatterns):
        own = values | differences.get(name, {})
        path = reverse(name, args=[own[each] for each in parameters])
        found[name] = path + QUERIES.get(name, "").format_map(values)
    return found


def faults(page, *, is_home):
    """All rules on a dark phone, and those about colour on a light, wide screen, whichever is up first."""
    found = []
    views = [(PHONE, "dark", None), (WIDE, "light", ["color-contrast", "link-in-text-block"])]
    for size, theme, rules in sorted(views, key=lambda view: view[0] != page.viewport_size):
        if size != page.viewport_size:
            page.set_viewport_size(size)
        found += page.evaluate(FAULTS, [theme, rules, is_home])
    return found


@pytest.fixture
def values(server, team):
    server.python(PROMOTE.format(team.username, True))
    with FakeProvider() as models:
        yield awkward_team.fill(team, server, models)
    server.python(PROMOTE.format(team.username, False))


def test_every_page_is_accessible_and_fits_the_screen(signed_in, values):
    page, found = signed_in, {}
    page.add_init_script(path=AXE)
    for name, address in sorted(addresses(values).items(), key=lambda each: each[0] in SIGNED_OUT):
        if name in SIGNED_OUT:
            page.context.clear_cookies()
        assert page.goto(address).ok, name
        assert page.locator("h1").count() == 1, name
        found[name] = faults(page, is_home=name == "team")
    assert {name: each for name, each in found.items() if each} == {}


def test_the_check_finds_a_pale_wide_page_with_an_unnamed_button(page):
    page.add_init_script(path=AXE)
    page.goto(reverse("sign_in"))
    page.locator("h1").evaluate("""(heading) => {
      Object.assign(heading.style, { color: "var(--line)", width: "500px" });
      heading.after(document.createElement("button"));
      heading.insertAdjacentHTML("afterend", "<table><tr><td>Far_too_long_for_its_cell</td></tr></table>");
      Object.assign(document.querySelector("td").style, { maxWidth: "20px", whiteSpace: "nowrap" });
    }""")
    found = " ".join(faults(page, is_home=False))
    for fault in [
        "light: color-contrast",
        "dark: color-contrast",
        "button-name",
        "pixels wide in 390",
        "spills",
    ]:
        assert fault in found


def test_the_api_reference_and_djangos_admin_are_accessible_too(signed_in, server, team):
    page = signed_in
    page.add_init_script(path=AXE)
    # As the admin switches its theme. The reference declares ours over it.
    page.add_init_script("applyTheme = () => (document.documentElement.dataset.theme = localStorage.theme)")
    server.python(PROMOTE.format(team.username, True))
    found = {}
    for address in [
        "/api/v1/docs",
        "/admin/",
        "/admin/autopop/team/",
        "/admin/autopop/datasetautopopulationrule/add/",
    ]:
        assert page.goto(address).ok
        page.locator(".opblock, #content").first.wait_for()
        found[address] = faults(page, is_home=False)
    server.python(PROMOTE.format(team.username, False))
    assert {address: each for address, each in found.items() if each} == {}
