"""Steps that several end-to-end tests take."""

from playwright.sync_api import expect

from e2e.harness import post


def follow(page, *links):
    for link in links:
        page.get_by_role("link", name=link).first.click()


def save(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_have_text(f"Saved {name}.")


def send(team, session_id, *texts, **fields):
    messages = [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(texts)]
    session = {"id": session_id, "messages": messages, "ended": True, **fields}
    team.api.post("/sources/bot/sessions", json={"sessions": [session]}).raise_for_status()


def set_up(team, models, *, judges=1, configs=1, **config):
    post(team, "/providers", name="models", kind="openai", base_url=models.url, api_key="made-up")
    post(team, "/evaluators", name="short", kind="length", settings={"max": 5})
    for n in range(judges):
        settings = {
            "provider": "models",
            "model": f"m{n}",
            "prompt": "Kind? {{ output }}",
            "output": "boolean",
        }
        post(team, "/evaluators", name=f"judge{n}", kind="llm_judge", settings=settings)
    post(team, "/datasets", name="cases")
    uses = [{"evaluator": name} for name in ["short", *(f"judge{n}" for n in range(judges))]]
    config = {"evaluators": uses, "auto_run_on_append": True, "debounce_seconds": 0, **config}
    for n in range(configs):
        post(team, "/datasets/cases/configs", name=f"checks{n}", **config)


def add(team, *outputs):
    post(team, "/datasets/cases/rows", rows=[{"cells": {"output": output}} for output in outputs])


def summary(team, config="checks0"):
    return team.api.get(f"/datasets/cases/configs/{config}/summary").json()


def controls(page):
    shown = page.locator("#rule-form :is(select, input):visible")
    return shown.evaluate_all("(controls) => controls.map((control) => control.value)")


PROMOTE = (
    "from django.contrib.auth.models import User\n"
    "User.objects.filter(username={0!r}).update(is_superuser={1}, is_staff={1})"
)
