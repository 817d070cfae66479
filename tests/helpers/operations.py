"""Every operation of the REST API, with a request that it accepts."""

from django.db import transaction

from autopop.api.urls import api as ninja_api
from tests.helpers.api import CHAT, SERVICE_URL, multipart

PATHS = ninja_api.get_openapi_schema(path_prefix="")["paths"]
OPERATIONS = {
    details["operationId"]: (method.upper(), path, details)
    for path, methods in PATHS.items()
    for method, details in methods.items()
}
BODIES = {
    "erase_session": {"session": "s1"},
    "erase_user": {"user": "u1"},
    "create_source": {"name": "new"},
    "update_source": {"name": "new"},
    "rename_topic": {"name": "new"},
    "merge_topic": {"into": 1},
    "send_sessions": {"sessions": [{"id": "new", "messages": CHAT}]},
    "append_messages": {"messages": CHAT},
    "send_feedback": {"thumb": "up", "rating": 5},
    "create_dataset": {"name": "new", "mode": "session"},
    "update_dataset": {"name": "new", "mode": "message"},
    "create_snapshot": {"name": "new"},
    "add_rows": {"rows": [{"cells": {"output": "Hi"}}]},
    "update_row": {"cells": {"output": "Hi"}},
    "copy_rows": {"to": "judged", "all": True},
    "update_rows": {"all": True, "cells": {"output": "Hi"}},
    "delete_rows": {"all": True},
    "sample_rows": {"to": "judged", "rows": 1},
    "erase_rows": {"all": True},
    "create_rule": {"name": "new", "source": "bot"},
    "update_rule": {"is_enabled": False},
    "preview_rule": {"source": "bot"},
    "resume_rule": {},
    "add_skipped": {"session": "s1", "turn": 1},
    "start_backfill": {},
    "fill_gap": {"topic": 1},
    "pick_sessions": {"source": "bot", "filter": ""},
    "create_evaluator": {"name": "new", "kind": "length", "settings": {"max": 5}},
    "update_evaluator": {"settings": {"text": "thanks"}},
    "try_evaluator": {"kind": "length", "settings": {"max": 5}},
    "create_provider": {"name": "new", "kind": "http", "base_url": SERVICE_URL},
    "update_provider": {"prices": {"small": {"input": 1}}},
    "create_channel": {"name": "new", "type": "webhook", "url": SERVICE_URL},
    "update_channel": {"kinds": ["score_drop"]},
    "update_score_alert": {"min_rows": 50},
    "apply_definitions": {"sources": [{"name": "new"}]},
    "update_budget": {"daily_call_budget": 5},
    "create_config": {"name": "new", "evaluators": [{"evaluator": "polite"}]},
    "update_config": {"debounce_seconds": 1},
    "start_run": {"type": "full"},
    "rescore_run": {},
    "add_answers": {"answers": []},
    "set_baseline": {"run": 1},
    "create_review": {"evaluator": "polite", "passed": True},
    "create_session_note": {"text": "Rude", "position": 1, "failure_modes": ["Tone"]},
    "create_row_note": {"text": "Rude"},
    "update_note": {"text": "Curt"},
    "create_failure_mode": {"name": "new"},
    "update_failure_mode": {"name": "new"},
    "add_reviews": {"reviews": []},
    "import_labels": {"evaluator": "polite", "path": "output"},
    "try_on_reviewed_rows": {"evaluator": "polite", "settings": {"text": "lost"}},
}
UPLOADS = {"import_sessions": multipart(), "import_rows": multipart()}
QUERIES = {
    "read_steps": f"?trace_id={1:032x}",
    "find_rows_of_session": "?session=s1",
    "explain_session": "?session=s1",
}


def requests(names):
    """A valid request for each operation."""
    for name, (method, path, _) in OPERATIONS.items():
        path = path.replace("{dataset}", "judged") if "{judge}" in path or name == "fill_gap" else path
        if name in ("list_tasks", "add_answers"):
            path = path.replace("{run}", str(names.get("experiment", 0)))
        body = {"run": names["run"]} if name == "set_baseline" else (BODIES | UPLOADS).get(name, b"")
        body = {"into": names.get("other_topic", 0)} if name == "merge_topic" else body
        body = {"topic": names.get("gap", 0)} if name == "fill_gap" else body
        yield name, method, path.format(**names) + QUERIES.get(name, ""), body


def status_of(api, *request):
    """Sends it, and undoes what it did."""
    with transaction.atomic():
        status = api.send(*request).status_code
        transaction.set_rollback(True)
    return status
