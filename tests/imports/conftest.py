import json

import pytest

from autopop.datasets.imports import documents, staging, uploads, work
from tests.uploading import started

HELLO = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]


@pytest.fixture
def load(drain):
    def load(*arguments, **options):
        job = started(*arguments, **options)
        drain()
        job.refresh_from_db()
        assert not job.chunks.exists()
        assert not job.lines.exists()
        return job

    return load


@pytest.fixture
def tiny_batches(monkeypatch):
    monkeypatch.setattr(staging, "BATCH_LINES", 2)
    monkeypatch.setattr(work, "SLICE_SECONDS", 0)
    monkeypatch.setattr(uploads, "CHUNK_BYTES", 256)
    monkeypatch.setattr(documents, "BLOCK_BYTES", 5)


def cells(dataset):
    return list(dataset.current_rows().values_list("version__cells", flat=True))


def said(source):
    return {
        session.external_id: list(session.transcript().values_list("content", flat=True))
        for session in source.sessions.all()
    }


def jsonl(values):
    return "".join(f"{json.dumps(value)}\n" for value in values)
