"""Turns OpenTelemetry spans into sessions. A span passes through these modules, in this order:

1. `decode_request` decodes the body that `api/otlp.py` received into `RawSpan`s.
2. `conventions/` reads each one's attributes into a `ParsedSpan`, which has messages, a session id and usage.
3. `ingest_spans` appends it to its trace, using `trace_storage` and `packing`.
4. `derive_turns` derives the trace from all its spans, at once if it is complete and otherwise in a worker:
   - `turns/` builds its turns, and `diagnostics` counts what could not be read.
   - `transcripts/` orders and stitches the session's turns, and writes the messages that differ.

A late span takes the same path. Say that a trace's turn is already a dataset's row when the span arrives:

- `ingest_spans._append` stores the span. The request derives the trace if the span is its root. It also
  derives a short trace that has its root already, or that has a session id and now gets an answer.
  Otherwise the task `derive_traces` does, some seconds later.
- `derive_turns.derive` builds the turn again. Under the source's lock, `plan_changes` compares it with the
  stored messages. Those with the same text are kept and get any new details, such as tokens. From the first
  that differs, they are retired and replaced.
- `apply_changes` saves this as a new revision of the source, which wakes its rules. If the turn changed its
  number or session, `traffic/moves.py` updates the row's identity too, so no second row is made.
- A rule (`rules/batch.py`) gives the row a new version if its cells or history changed, unless a person has
  edited or deleted it. If the turn's question changed, the rule retires the row and may add a new one.
- `runs/totals.py` withdraws the results whose inputs changed, and the next automatic run replaces them.
"""
