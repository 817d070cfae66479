"""Gives each pytest process a PostgreSQL of its own, whatever the environment says."""

import gc
import tempfile
from pathlib import Path

import pytest
from django.conf import settings

from autopop.server import database, keys, tuning
from autopop.server.postgres import PrivatePostgres


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="autopop-test-")
    config.add_cleanup(folder.cleanup)
    config.postgres = PrivatePostgres(Path(folder.name), durable=False)
    # Before any test runs, so that not even a stray query can reach a real database.
    settings.DATABASES["default"].update(database.django_settings(config.postgres.url))
    # A test is one long transaction, which a busy machine can leave idle.
    settings.DATABASES["default"]["OPTIONS"]["options"] = "-c idle_in_transaction_session_timeout=0"
    settings.OUTBOUND_PROXY = ""
    settings.ENCRYPTION_KEY = keys.generate()
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]  # quick, for tests only
    settings.WHITENOISE_AUTOREFRESH = True  # or each new test client would list every static file
    tuning.tune_interpreter()
    gc.set_threshold(200_000)  # A test process has memory to spare.


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with tuning.long_lived_objects():
        return (yield)


@pytest.fixture(scope="session")
def postgres(pytestconfig):
    with pytestconfig.postgres as server:
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres):
    """pytest-django asks for this before it makes the test database, so the server starts only if needed."""
