"""Gives each pytest process a PostgreSQL of its own, whatever the environment says."""

import tempfile
from pathlib import Path

import pytest
from django.conf import settings

from autopop.server import database, keys
from autopop.server.postgres import PrivatePostgres


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="autopop-test-")
    config.add_cleanup(folder.cleanup)
    config.postgres = PrivatePostgres(Path(folder.name), durable=False)
    # Before any test runs, so that not even a stray query can reach a real database.
    settings.DATABASES["default"].update(database.django_settings(config.postgres.url))
    settings.ENCRYPTION_KEY = keys.generate()
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]  # quick, for tests only


@pytest.fixture(scope="session")
def postgres(pytestconfig):
    with pytestconfig.postgres as server:
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(postgres):
    """pytest-django asks for this before it makes the test database, so the server starts only if needed."""
