import pytest
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.test.testcases import LiveServerThread


@pytest.fixture
def serve():
    """Starts a web server on a new port and returns its address. The demo's views use no database."""
    servers = []

    def start():
        servers.append(server := LiveServerThread("127.0.0.1", StaticFilesHandler))
        server.daemon = True
        server.start()
        server.is_ready.wait()
        return f"http://127.0.0.1:{server.port}"

    yield start
    for server in servers:
        server.terminate()


@pytest.fixture
def web_url(serve):
    return serve()


@pytest.fixture(autouse=True)
def no_model(monkeypatch, tmp_path):
    """The embedding model is a folder that holds none, so these tests need no download."""
    monkeypatch.setenv("AUTOPOP_EMBEDDING_MODEL", str(tmp_path))
