"""The manual's way to run autopop for a team: its commands, behind its nginx, with its metrics."""

import os
import shutil
import ssl
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
import yaml

from e2e.harness import Installation, answers, free_port, wait_for
from scripts.install import find_nginx
from tests.helpers import manual
from tests.helpers.sent_form import SentForm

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
    -addext subjectAltName=DNS:{HOST},IP:127.0.0.1 -keyout privkey.pem -out fullchain.pem"""
(SCRAPING,) = manual.examples("docs/monitoring.md", "yaml")
ADMIN = {"username": "first", "password": "made-up test password"}

pytestmark = pytest.mark.skipif(not NGINX, reason="nginx is not installed.")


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


@pytest.fixture(scope="module")
def site(tmp_path_factory, migrated):
    """Set up by the manual's commands, and sent one session."""
    folder = tmp_path_factory.mktemp("site")
    ((_, [up, *usual]),) = manual.commands(manual.ONE_MACHINE, "autopop")
    ((public, public_up),) = manual.commands(manual.PUBLIC, "autopop")
    assert public_up == [up]
    new_team, new_key, new_admin = (arguments for _, arguments in manual.commands(manual.COMMANDS, "autopop"))
    settings = public | {"AUTOPOP_PROXY_COUNT": "1", "AUTOPOP_METRICS_TOKEN": "made-up"}
    with Installation(migrated(folder / "data"), **settings) as installation:
        installation.start(up, *usual, "--port", str(port := free_port())).wait_until_running()
        installation.run(*new_team).check_returncode()
        as_app = {"Authorization": f"Bearer {installation.run(*new_key).stdout.strip()}"}
        typed = {f"DJANGO_SUPERUSER_{name.upper()}": value for name, value in ADMIN.items()}
        installation.run(*new_admin, "--noinput", "--email", "", **typed).check_returncode()

        with through_nginx(port, folder) as client:
            # Larger than nginx would take by default.
            session = {"id": "long", "messages": [{"role": "user", "content": "Hi " * 500_000}]}
            client.post("/api/v1/sources", json={"name": "bot"}, headers=as_app).raise_for_status()
            client.post("/api/v1/sources/bot/sessions", json={"sessions": [session]}, headers=as_app)
            yield SimpleNamespace(client=client, certificate=folder / "fullchain.pem")


def test_people_and_apps_get_in_through_nginx(site):
    client = site.client
    form = SentForm(client.get("/sign-in").text).data
    assert client.post("/sign-in", data=form | ADMIN).is_redirect
    assert all(cookie.secure for cookie in client.cookies.jar)
    assert f"https://{HOST}" in client.get("/t/support/sources/bot/connect").text
    (scrape,) = yaml.safe_load(SCRAPING)["scrape_configs"]
    assert scrape["scheme"] == "https"
    assert scrape["static_configs"] == [{"targets": [HOST]}]
    metrics = client.get("/metrics", headers={"Authorization": "Bearer made-up"})
    assert "autopop_sessions_received_total 1.0" in metrics.text


@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed.")
def test_prometheus_reads_the_metrics_with_the_manuals_settings(site, tmp_path):
    assert f"[{HOST}]" in SCRAPING
    nginx = site.client.base_url.netloc.decode()
    config = SCRAPING.replace(HOST, nginx).replace("/etc/prometheus", str(tmp_path))
    (tmp_path / "prometheus.yml").write_text(config + "global: {scrape_interval: 1s}")
    (tmp_path / "autopop-token").write_text("made-up\n")
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", f"--web.listen-address={address}"]
    query = f"http://{address}/api/v1/query?query=autopop_sessions_received_total"
    environment = {"PATH": os.environ["PATH"], "SSL_CERT_FILE": site.certificate}
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as prometheus:
        try:
            wait_for(lambda: answers(query))
            (series,) = wait_for(lambda: httpx.get(query, trust_env=False).json()["data"]["result"])
        finally:
            prometheus.kill()
    assert series["value"][1] == "1"
