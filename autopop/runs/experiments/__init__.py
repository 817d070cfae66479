"""Experiments: replays whose answers the client posts.

1. `queueing.start_run` freezes the rows, and mappings that `mappings.plan` points at the fresh answer.
2. The client lists what is unanswered (tasks.py), without cells that give the answer away (cells.py).
3. It posts answers in any order (answers.py). Each is stored as a `Replay`, and wakes the run's jobs.
4. Those score the answers in their order of arrival (`inputs.next_batch`), and end after the last one.
"""
