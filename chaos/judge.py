"""A judge that can be made to flap, and that notes when it took on each prompt."""

import itertools
import time
from collections import defaultdict

from tests.helpers import fake_provider as fake

SECONDS = 0.2
REFUSALS = [fake.status(500), fake.status(503), fake.status(429, retry_after=0.5)]


class Judge(fake.FakeProvider):
    def __init__(self):
        super().__init__()
        self.behaviour = self._behave
        self.down_until = 0
        self.calls = defaultdict(list)  # by prompt, the time and port of each call that would be billed
        self._refusals = itertools.cycle(REFUSALS)

    def answer(self, request, connection):
        request.port = connection.getpeername()[1]
        return super().answer(request, connection)

    def _behave(self, request):
        if time.monotonic() < self.down_until:
            return next(self._refusals)
        if "Made-up" in request.text:  # and so not a probe of whether the judge is up
            self.calls[request.text].append((time.monotonic(), request.port))
        return fake.verdict("sorry" in request.text, delay=SECONDS)
