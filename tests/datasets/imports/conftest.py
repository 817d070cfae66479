import pytest

from autopop.datasets.imports import files, json_files, processing, staging
from tests.helpers.uploading import started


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
    monkeypatch.setattr(processing, "SLICE_SECONDS", 0)
    monkeypatch.setattr(files, "CHUNK_BYTES", 256)
    monkeypatch.setattr(json_files, "BLOCK_BYTES", 5)
