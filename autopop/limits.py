"""The limits on input and on work that can be set in the environment, as AUTOPOP_ and a name."""

import os
import sys

MIB = 1024 * 1024
MAX_ID_LENGTH = 255  # fixed, since columns hold ids and tags


def whole_number(name: str, default: int, *, least: int = 1) -> int:
    text = os.environ.get(f"AUTOPOP_{name}", "").strip() or str(default)
    if not text.isdecimal() or int(text) < least:
        sys.exit(f"AUTOPOP_{name} must be a whole number of at least {least}, and is “{text}”.")
    return int(text)


MAX_REQUEST_BYTES = whole_number("MAX_REQUEST_BYTES", 32 * MIB)
MAX_BYTES_IN_FLIGHT = whole_number("MAX_BYTES_IN_FLIGHT", 48 * MIB)  # of large requests, in one web process
MAX_TEAM_INGEST_BYTES = whole_number("MAX_TEAM_INGEST_BYTES", 2048 * MIB)  # in a minute, to one web process
MAX_TEAM_DOWNLOADS = whole_number("MAX_TEAM_DOWNLOADS", 16)  # at once, from one web process
MAX_DOWNLOADS = whole_number("MAX_DOWNLOADS", 64)  # the same, of all teams
MAX_UPLOAD_BYTES = whole_number("MAX_UPLOAD_BYTES", 500 * MIB)
MAX_WORKBOOK_BYTES = whole_number("MAX_WORKBOOK_BYTES", 100 * MIB)  # an xlsx file, once unpacked
MAX_TEXT_BYTES = whole_number("MAX_TEXT_BYTES", 4 * MIB)  # one message, or one uploaded cell
MAX_SESSION_MESSAGES = whole_number("MAX_SESSION_MESSAGES", 20_000)
MAX_SESSION_BYTES = whole_number("MAX_SESSION_BYTES", 128 * MIB)
MAX_SESSION_REPEATS = whole_number("MAX_SESSION_REPEATS", 500)  # of one session in one request
MAX_FEEDBACK_BYTES = whole_number("MAX_FEEDBACK_BYTES", MIB // 4)  # of one session
MAX_TRACE_SPANS = whole_number("MAX_TRACE_SPANS", 10_000)
TRACE_WAIT_SECONDS = whole_number("TRACE_WAIT_SECONDS", 60, least=0)  # for a root span or a session id
OPEN_TURN_SECONDS = whole_number("OPEN_TURN_SECONDS", 600)  # for the next span of an unfinished turn
MAX_JSON_OBJECTS = whole_number("MAX_JSON_OBJECTS", 300_000)
MAX_JSON_DEPTH = whole_number("MAX_JSON_DEPTH", 64)
MAX_YAML_BYTES = whole_number("MAX_YAML_BYTES", 4 * MIB)  # of definitions, with aliases written out
MAX_DEFINITION_CHANGES = whole_number("MAX_DEFINITION_CHANGES", 1000)  # created or updated by one document
MAX_OTLP_SPANS = whole_number("MAX_OTLP_SPANS", 50_000)  # or log records, in one request
MAX_OTLP_VALUES = whole_number("MAX_OTLP_VALUES", 1_000_000)  # attributes, events and items in one request
MAX_TEAM_SOURCES = whole_number("MAX_TEAM_SOURCES", 200)  # past which a new service name makes no source
MAX_COLUMNS = whole_number("MAX_COLUMNS", 500)
MAX_SAMPLE_ROWS = whole_number("MAX_SAMPLE_ROWS", 10_000)
MAX_VECTOR_BYTES = whole_number("MAX_VECTOR_BYTES", 512 * MIB)  # of rows, in the memory of one slow worker
MAX_FILTER_CONDITIONS = whole_number("MAX_FILTER_CONDITIONS", 50)
MAX_DELTA_ROWS = whole_number("MAX_DELTA_ROWS", 10_000)
MAX_TRIALS = whole_number("MAX_TRIALS", 100)  # of each row in an experiment
MAX_RUN_METADATA_BYTES = whole_number("MAX_RUN_METADATA_BYTES", MIB // 64)
ANSWER_WAIT_SECONDS = whole_number("ANSWER_WAIT_SECONDS", 3600)  # for an experiment's next answer
MAX_TEAM_CALLS = whole_number("MAX_TEAM_CALLS", 64)  # outside calls at once
CALL_SECONDS = whole_number("CALL_SECONDS", 60)  # of one outside call
MAX_REPLY_BYTES = whole_number("MAX_REPLY_BYTES", 2 * MIB)  # of its reply, once decompressed
MAX_REPLAY_TURNS = whole_number("MAX_REPLAY_TURNS", 200)  # of the user, in one replayed conversation
MAX_REPLAY_BYTES = whole_number("MAX_REPLAY_BYTES", 16 * MIB)  # of what is said in it
MAX_AUTO_RUNS = whole_number("MAX_AUTO_RUNS", 120)  # of a team, in a minute
MAX_PAGE_BYTES = whole_number("MAX_PAGE_BYTES", 16 * MIB)  # of the items in one page of a REST list
MAX_COMPARED_CHARACTERS = whole_number("MAX_COMPARED_CHARACTERS", 100_000)
MAX_COMPARED_CALLS = whole_number("MAX_COMPARED_CALLS", 200)
MAX_REGEX_STEPS = whole_number("MAX_REGEX_STEPS", 500_000_000)  # the compiled pattern's size times the text's
MAX_SCHEMA_MILLISECONDS = whole_number("MAX_SCHEMA_MILLISECONDS", 1000)
MAX_PYTHON_MILLISECONDS = whole_number("MAX_PYTHON_MILLISECONDS", 1000)
MAX_PYTHON_BYTES = whole_number("MAX_PYTHON_BYTES", 128 * MIB)
