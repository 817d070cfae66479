"""Every limit on input and on work. Each can be set in the environment, as AUTOPOP_ and its name."""

import os

MIB = 1024 * 1024


def _setting(name: str, default: int) -> int:
    return int(os.environ.get(f"AUTOPOP_{name}", default))


MAX_REQUEST_BYTES = _setting("MAX_REQUEST_BYTES", 32 * MIB)
MAX_UPLOAD_BYTES = _setting("MAX_UPLOAD_BYTES", 500 * MIB)
MAX_WORKBOOK_BYTES = _setting("MAX_WORKBOOK_BYTES", 100 * MIB)  # an xlsx file, once unpacked
MAX_TEXT_BYTES = _setting("MAX_TEXT_BYTES", 4 * MIB)  # one message, or one uploaded cell
MAX_SESSION_MESSAGES = _setting("MAX_SESSION_MESSAGES", 20_000)
MAX_SESSION_BYTES = _setting("MAX_SESSION_BYTES", 128 * MIB)
MAX_SESSION_REPEATS = _setting("MAX_SESSION_REPEATS", 500)  # of one session in one request
MAX_FEEDBACK_BYTES = _setting("MAX_FEEDBACK_BYTES", MIB // 4)  # of one session
MAX_TRACE_SPANS = _setting("MAX_TRACE_SPANS", 10_000)
TRACE_WAIT_SECONDS = _setting("TRACE_WAIT_SECONDS", 60)  # for a root span or a session id
MAX_JSON_OBJECTS = _setting("MAX_JSON_OBJECTS", 300_000)
MAX_JSON_DEPTH = _setting("MAX_JSON_DEPTH", 64)
MAX_OTLP_SPANS = _setting("MAX_OTLP_SPANS", 50_000)  # or log records, in one request
MAX_OTLP_VALUES = _setting("MAX_OTLP_VALUES", 1_000_000)  # attributes, events and list items in one request
MAX_TEAM_SOURCES = _setting("MAX_TEAM_SOURCES", 200)  # past which a new service name makes no source
MAX_COLUMNS = _setting("MAX_COLUMNS", 500)
MAX_FILTER_CONDITIONS = _setting("MAX_FILTER_CONDITIONS", 50)
MAX_DELTA_ROWS = _setting("MAX_DELTA_ROWS", 10_000)
MAX_TEAM_CALLS = _setting("MAX_TEAM_CALLS", 64)  # outside calls at once
CALL_SECONDS = _setting("CALL_SECONDS", 60)  # of one outside call
MAX_REPLY_BYTES = _setting("MAX_REPLY_BYTES", 2 * MIB)  # of its reply, once decompressed
MAX_AUTO_RUNS = _setting("MAX_AUTO_RUNS", 120)  # of a team, in a minute
MAX_PAGE_BYTES = _setting("MAX_PAGE_BYTES", 16 * MIB)  # of the rows or sessions in one page of a REST list
MAX_COMPARED_CHARACTERS = _setting("MAX_COMPARED_CHARACTERS", 100_000)
MAX_COMPARED_CALLS = _setting("MAX_COMPARED_CALLS", 200)
MAX_REGEX_STEPS = _setting("MAX_REGEX_STEPS", 500_000_000)  # the compiled pattern's size times the text's
MAX_SCHEMA_MILLISECONDS = _setting("MAX_SCHEMA_MILLISECONDS", 1000)
MAX_PYTHON_MILLISECONDS = _setting("MAX_PYTHON_MILLISECONDS", 1000)
MAX_PYTHON_BYTES = _setting("MAX_PYTHON_BYTES", 128 * MIB)
