"""The manual's way to run autopop for a team: its commands, behind its nginx, with its metrics."""

import ssl
import subprocess
from contextlib import contextmanager

import httpx
import pytest
import yaml

from e2e.harness import Installation, free_port, wait_for
from scripts.install import find_nginx
from tests import manual
from tests.pages.sent_form import SentForm

HOST = "autopop.example.com"
NGINX = find_nginx()
NGINX_FRAME = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
  {server}
}}"""
CERTIFY = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={HOST}
    -addext subjectAltName=DNS:{HOST} -keyout privkey.pem -out fullchain.pem"""
ADMIN = {"username": "first", "password": "made-up test password"}


@contextmanager
def through_nginx(port, folder):
    """A client that takes the manual's nginx, on a free port of this machine, for the public host."""
    address = f"127.0.0.1:{free_port()}"
    (server,) = manual.examples("docs/deployment.md", "nginx")
    server = server.replace(" 443", f" {address}").replace(":8000", f":{port}")
    server = server.replace("/etc/ssl/autopop", str(folder))
    (folder / "nginx.conf").write_text(NGINX_FRAME.format(server=server))
    subprocess.run(CERTIFY.split(), cwd=folder, check=True, capture_output=True)
    client = httpx.Client(
        base_url=f"https://{address}",
        headers={"Host": HOST, "Origin": f"https://{HOST}"},
        verify=ssl.create_default_context(cafile=folder / "fullchain.pem"),
        event_hooks={"request": [lambda request: request.extensions.update(sni_hostname=HOST)]},
        timeout=60,
        trust_env=False,
    )
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx, client:
        try:
            wait_for((folder / "nginx.pid").exists)
            yield client
        finally:
            nginx.terminate()


@pytest.mark.skipif(not NGINX, reason="nginx is not installed.")
def test_people_apps_and_prometheus_get_in_through_nginx(tmp_path, migrated):
    ((_, [_, up, *usual]),) = manual.commands(manual.ONE_MACHINE)
    ((public, _),) = manual.commands(manual.PUBLIC)
    new_team, new_key, new_admin = (words[1:] for _, words in manual.commands(manual.COMMANDS))
    ((scrape,),) = (
        yaml.safe_load(each)["scrape_configs"] for each in manual.examples("docs/monitoring.md", "yaml")
    )
    settings = public | {"AUTOPOP_PROXY_COUNT": "1", "AUTOPOP_METRICS_TOKEN": "made-up"}
    with Installation(migrated(tmp_path / "data"), **settings) as installation:
        installation.start(up, *usual, "--port", str(port := free_port())).wait_until_running()
        installation.run(*new_team).check_returncode()
        key = installation.run(*new_key).stdout.strip()
        answers = {f"DJANGO_SUPERUSER_{name.upper()}": value for name, value in ADMIN.items()}
        installation.run(*new_admin, "--noinput", "--email", "", **answers).check_returncode()

        with through_nginx(port, tmp_path) as client:
            form = SentForm(client.get("/sign-in").text).data
            signed_in = client.post("/sign-in", data=form | ADMIN)
            assert signed_in.is_redirect
            assert all(cookie.secure for cookie in client.cookies.jar)

            # Larger than nginx would take by default.
            session = {"id": "long", "messages": [{"role": "user", "content": "Hi " * 500_000}]}
            as_app = {"Authorization": f"Bearer {key}"}
            client.post("/api/v1/sources", json={"name": "bot"}, headers=as_app).raise_for_status()
            client.post("/api/v1/sources/bot/sessions", json={"sessions": [session]}, headers=as_app)
            assert f"https://{HOST}" in client.get("/t/support/sources/bot/connect").text

            assert (scrape["scheme"], scrape["static_configs"]) == ("https", [{"targets": [HOST]}])
            metrics = client.get("/metrics", headers={"Authorization": "Bearer made-up"})
            assert "autopop_sessions_received_total 1.0" in metrics.text
