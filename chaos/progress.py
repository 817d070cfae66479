"""Notes when each stage of the work moves, to tell how soon it resumes after a restart."""

import math
import threading
import time
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise

import psycopg

RESUME_SECONDS = 30
STAGES = """
SELECT 'messages of ' || name, message_count FROM autopop_source
UNION ALL SELECT 'rows of ' || name, last_number FROM autopop_dataset
UNION ALL SELECT e.name || ' results of ' || d.name, sum(f.scored + f.errors)
FROM autopop_runevaluator f JOIN autopop_evaluationrun r ON r.id = f.run_id
JOIN autopop_dataset d ON d.id = r.dataset_id JOIN autopop_evaluatorversion v ON v.id = f.version_id
JOIN autopop_evaluator e ON e.id = v.evaluator_id GROUP BY 1
"""


class Progress:
    def __init__(self, product):
        self.product = product
        self.moves = defaultdict(list)  # by stage: it moved between these two times
        self._is_stopping = threading.Event()

    def __enter__(self):
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._is_stopping.set()

    def _watch(self):
        seen, looked_at = {}, time.monotonic()
        while not self._is_stopping.wait(0.25):
            with suppress(psycopg.OperationalError), self.product.connect() as connection:
                while not self._is_stopping.wait(0.25):
                    now, counts = time.monotonic(), dict(connection.execute(STAGES))
                    for stage, count in counts.items():
                        if count != seen.get(stage, 0):
                            self.moves[stage].append((looked_at, time.monotonic()))
                    seen, looked_at = counts, now

    def resumed(self, since):
        """When each stage was first seen to make a move that surely came after this time."""
        return {
            stage: next((end for start, end in moves if start > since), math.inf)
            for stage, moves in list(self.moves.items())
        }

    def stalled_since(self):
        """When the stage that has stood still for longest last moved."""
        return min(moves[-1][1] for moves in list(self.moves.values()))

    def delays(self, faults, *, until):
        """Each time that a stage stood still with nothing being stopped: the seconds, the stage, and when."""
        stops = [fault for fault in faults if fault.stops_something]
        for stage, moves in self.moves.items():
            for (start, _), (_, end) in pairwise([*(each for each in moves if each[1] < until), (0, until)]):
                for fault in stops:
                    if fault.at < end and fault.until > start:
                        yield fault.at - start, stage, start
                        start = fault.until
                yield end - start, stage, start

    def longest_stalls(self):
        return {
            stage: max((b[1] - a[1] for a, b in pairwise(moves)), default=0)
            for stage, moves in self.moves.items()
        }
