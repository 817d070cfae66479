import pytest

from autopop_client import Client, connection
from tests.helpers.fake_provider import FakeProvider, raw


@pytest.fixture
def mock(monkeypatch):
    """A local server in autopop's place, for the failures that a real one cannot be asked for."""
    monkeypatch.setattr(connection, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setenv("no_proxy", "*")
    with FakeProvider() as server:
        server.behaviour = lambda _: raw({})
        monkeypatch.setenv("AUTOPOP_URL", server.url.removesuffix("/v1"))
        monkeypatch.setenv("AUTOPOP_KEY", "ap_made_up")
        yield server


@pytest.fixture
def client(mock):
    client = Client()
    yield client
    client.close(0)
