import pytest


@pytest.fixture(autouse=True)
def local_providers(settings):
    settings.ALLOWED_OUTBOUND_HOSTS = ["127.0.0.1"]
