import os
import subprocess
import sys

import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from autopop.errors import LaunchError
from autopop.management.commands.makemigrations import Autodetector
from autopop.server import database, keys
from autopop.server.postgres import PrivatePostgres


def test_missing_postgres_programs_are_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOPOP_POSTGRES_BIN", str(tmp_path))
    with pytest.raises(LaunchError, match="Install the package `postgresql`"), PrivatePostgres(tmp_path):
        pass


def test_data_from_another_major_version_is_explained_and_left_alone(tmp_path):
    server = PrivatePostgres(tmp_path)
    server.folder.mkdir()
    (server.folder / "PG_VERSION").write_text("9.6\n")
    with pytest.raises(LaunchError, match=r"made by PostgreSQL 9\.6"), server:
        pass
    assert [file.name for file in server.folder.iterdir()] == ["PG_VERSION"]


def test_a_socket_folder_that_others_can_enter_is_refused(tmp_path):
    server = PrivatePostgres(tmp_path, durable=False)
    server.socket_folder.mkdir()
    server.socket_folder.chmod(0o755)
    try:
        with pytest.raises(LaunchError, match="is not private"), server:
            pass
    finally:
        server.socket_folder.rmdir()


@pytest.mark.parametrize("url", ["sqlite:///db", "postgres://me:hunter2@db", "postgres://me:hunter2%@db/x"])
def test_a_malformed_database_url_is_explained_without_its_password(url):
    with pytest.raises(LaunchError, match="must look like") as refusal:
        database.django_settings(url)
    assert "hunter2" not in str(refusal.value)


def test_a_database_url_keeps_its_own_options():
    entry = database.django_settings(
        "postgres://me:p%40ss@db:6000/x?sslmode=require&options=-cwork_mem%3D1GB"
    )
    assert entry["PASSWORD"] == "p@ss"
    assert entry["PORT"] == "6000"
    assert entry["OPTIONS"]["sslmode"] == "require"
    assert entry["OPTIONS"]["options"] == "-cwork_mem=1GB"


def test_a_connection_gets_the_session_settings_that_its_address_does_not_give(db):
    with connection.cursor() as cursor:
        assert cursor.execute("SHOW plan_cache_mode").fetchone() == ("force_generic_plan",)
        assert cursor.execute("SHOW idle_in_transaction_session_timeout").fetchone() == ("0",)
    assert connection.connection.prepare_threshold == 0


def test_an_encryption_key_of_the_wrong_form_is_refused(monkeypatch):
    monkeypatch.setenv(keys.SECRET_KEY, keys.generate())
    monkeypatch.setenv(keys.ENCRYPTION_KEY, "password")
    with pytest.raises(LaunchError, match="must be a Fernet key"):
        keys.require()


@pytest.mark.parametrize("command", ["web", "worker"])
def test_no_service_runs_without_keys(command):
    environment = os.environ | dict.fromkeys(keys.FILES, "") | {"DATABASE_URL": "postgres:///unused"}
    result = subprocess.run([sys.executable, "-m", "autopop", command], env=environment, capture_output=True)
    assert result.returncode == 1
    assert b"Set AUTOPOP_SECRET_KEY" in result.stderr


def test_healthz_answers_200_only_on_a_migrated_database(db, client):
    assert client.get("/healthz").status_code == 200
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM django_migrations WHERE app = 'autopop'")
    assert client.get("/healthz").status_code == 503


@pytest.mark.parametrize(
    ("option", "value", "needs_migration"), [("help_text", "New.", False), ("null", True, True)]
)
def test_only_a_change_that_the_database_holds_needs_a_migration(option, value, needs_migration):
    loader = MigrationLoader(None)
    changed = loader.project_state()
    fields = changed.models["autopop", "source"].fields
    fields["name"] = fields["name"].clone()
    setattr(fields["name"], option, value)

    changes = Autodetector(loader.project_state(), changed).changes(loader.graph)

    assert bool(changes) == needs_migration
