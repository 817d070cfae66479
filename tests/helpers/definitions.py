"""A team that has every kind of evaluator and every option set, under names that YAML could misread."""

import importlib.util

from autopop.evaluators import KINDS
from autopop.evaluators.remote import RemoteCheck

TEXT = " - a: \"b\" #c\r\n\ttab \n\n'é' 注文 طلب \u2028\x85\x7f {{ output }}\n\n"
SECRETS = ["sk-made-up-key", "made-up-header"]
SETTINGS = {
    "contains": {"texts": ["no", "010", "1e3", "~", " a "], "match": "all"},
    "starts_or_ends_with": {"text": TEXT, "position": "end"},
    "regex": {"pattern": r"^\s*[!&*]: 'x'$"},
    "length": {"min": 0},
    "json_schema": {
        "json_schema": {"type": "object", "properties": {"<<": {}, "1": {"const": 1e22}, "": {}}}
    },
    "python": {"code": "\ndef evaluate(output):\n\treturn True \n"},
    "embedding_similarity": {"model": "1.10", "threshold": 0.123456789},
    "llm_judge": {"model": "m", "prompt": TEXT, "output": "label", "labels": ["yes", "null", "12:30"]},
}
JUDGE = {"provider": "on", "model": "2027-01-04", "prompt": "Rate:\n  {{ output }}\n", "output": "score"}
JUDGE |= {"threshold": 0.00001, "temperature": 0, "max_tokens": 9, "extra_body": {"z": None, "a": [1.0]}}


def fill(api, address):
    """`api` takes a method, a path and a body. `address` is for the providers, and is never called."""
    api("POST", "/sources", {"name": "010", "retention_days": 30, "topics": True})
    api("POST", "/sources", {"name": "null"})
    secrets = {"api_key": SECRETS[0], "headers": {"X-Token": SECRETS[1]}}
    options = {"api": "responses", "prices": {"1.10": {"input": 1e-7, "output": 2}}, **secrets}
    api("POST", "/providers", {"name": "on", "kind": "openai", "base_url": address, **options})
    api("PATCH", "/sources/010", {"naming_provider": "on", "naming_model": "1.10"})
    api("POST", "/providers", {"name": "1e3", "kind": "http", "base_url": f"{address}/score?v=1"})
    for kind, check in KINDS.items():
        settings = SETTINGS.get(kind, {})
        if issubclass(check, RemoteCheck):
            settings = settings | {"provider": "on" if "openai" in check.provider_kinds else "1e3"}
        if kind != "local_embedding" or importlib.util.find_spec("fastembed"):
            api("POST", "/evaluators", {"name": kind, "kind": kind, "settings": settings})
    judge = {"name": "0x1F", "kind": "llm_judge", "settings": JUDGE, "lower_is_better": True}
    api("POST", "/evaluators", judge)
    api("PATCH", "/evaluators/0x1F", {"settings": JUDGE | {"model": "newer"}})

    api("POST", "/datasets", {"name": "No", "masks": ["phone", "email"]})
    api("POST", "/datasets", {"name": "1_000", "mode": "session"})
    rule = {"name": "true", "source": "010", "filter": "tags__any=a%26b,é&output__contains=%23+x"}
    rule |= {"mapping": {"output": "output", "yes": "input", "a: b": "metadata.x"}, "quiet_seconds": 0}
    rule |= {"sample_rate": 0.25, "daily_cap": 7, "skip_duplicates": True, "is_enabled": False}
    rule |= {"skip_similar": {"columns": ["yes", "a: b"], "threshold": 1}}
    rule |= {"max_per_group": {"by": "metadata.x", "rows": 3}}
    api("POST", "/datasets/No/rules", rule)
    api("POST", "/datasets/1_000/rules", {"name": "true", "source": "null"})

    tag_rules = [{"when": "score_below", "value": 1, "tag": "off"}, {"when": "failed", "tag": "# é"}]
    uses = [
        {"evaluator": "regex", "column_mapping": {"output": "yes"}},
        {"evaluator": "0x1F", "version": 1, "tag_rules": tag_rules},
        {"evaluator": "llm_judge", "tag_rules": [{"when": "label", "value": "12:30", "tag": "1"}]},
    ]
    options = {"auto_run_on_append": True, "debounce_seconds": 0, "max_concurrent": 2}
    api("POST", "/datasets/No/configs", {"name": "y", "evaluators": uses, **options})
    alert = {"mode": "threshold", "threshold": 0.5, "min_rows": 40}
    api("PATCH", "/datasets/No/configs/y/score-alerts/regex", alert)
    candidate = {"provider": "on", "model": "1.10", "system": TEXT, "temperature": 1, "max_tokens": 5}
    candidate |= {"tools": [{"function": {"name": "f"}}], "extra_body": {"seed": 1}}
    replay = {"name": "n", "evaluators": [{"evaluator": "contains"}]}
    paths = {"column_mapping": {"input": "yes", "history": ""}}
    api("POST", "/datasets/No/configs", replay | {"candidate": candidate | paths})
    user = {"kind": "simulated", "provider": "on", "model": "m", "max_turns": 3}
    api("POST", "/datasets/1_000/configs", replay | {"candidate": candidate | {"user": user}})
