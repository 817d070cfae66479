"""Django's settings, read once from the environment. docs/settings.md lists the variables."""

import logging
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import django_stubs_ext
import environ
from django.http.request import split_domain_port

from autopop import limits
from autopop.errors import LaunchError
from autopop.server import database, installation, keys, outbound_proxy
from autopop.server.postgres import PrivatePostgres

# This lets Django's classes take type parameters at run time, as strict typing needs.
django_stubs_ext.monkeypatch()

env = environ.Env()
PACKAGE_DIR = Path(__file__).resolve().parent

DEBUG = False
# The random key only lets commands such as `check` load: `up`, `web` and `worker` refuse to run with it.
SECRET_KEY = env.str(keys.SECRET_KEY, "") or keys.generate()
ENCRYPTION_KEY = env.str(keys.ENCRYPTION_KEY, "")

BASE_URL = env.str("AUTOPOP_BASE_URL", "").rstrip("/") or "http://127.0.0.1:8000"
_base = urlsplit(BASE_URL)
if _base.scheme not in ("http", "https") or not _base.hostname or _base.path:
    raise LaunchError("AUTOPOP_BASE_URL must look like https://autopop.example.com, with no path.")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", split_domain_port(_base.netloc)[0]]
ALLOWED_HOSTS += [host.strip() for host in env.list("AUTOPOP_ALLOWED_HOSTS", default=[])]
ALLOWED_OUTBOUND_HOSTS = [host.strip() for host in env.list("AUTOPOP_ALLOWED_OUTBOUND_HOSTS", default=[])]
OUTBOUND_PROXY = outbound_proxy.checked_url(os.environ.get("AUTOPOP_OUTBOUND_PROXY", "").strip())
CSRF_TRUSTED_ORIGINS = [BASE_URL]
CSRF_FAILURE_VIEW = "autopop.views.common.csrf_failure"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _base.scheme == "https"
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if _base.scheme == "https" else 0
PROXY_COUNT = limits.whole_number("PROXY_COUNT", 0, least=0) if env.str("AUTOPOP_PROXY_COUNT", "") else None
WEB_PROCESSES = limits.whole_number("WEB_PROCESSES", min(max(os.cpu_count() or 2, 2), 4))
# Each thread keeps a connection to the database, so more processes get fewer each.
WEB_THREADS = limits.whole_number("WEB_THREADS", 8 if WEB_PROCESSES <= 2 else 4)
DATA_UPLOAD_MAX_MEMORY_SIZE = limits.MAX_REQUEST_BYTES
DATA_UPLOAD_MAX_NUMBER_FIELDS = 1000 + 2 * limits.MAX_COLUMNS  # A row's form has two for each column.

DATABASE_URL = env.str("DATABASE_URL", "") or PrivatePostgres(installation.data_folder()).url
DATABASES = {"default": database.django_settings(DATABASE_URL)}
DIRECT_DATABASE_URL = env.str(database.DIRECT_URL, "")
if DIRECT_DATABASE_URL and not env.str("DATABASE_URL", ""):
    raise LaunchError(f"{database.DIRECT_URL} needs DATABASE_URL too.")
DIRECT_DATABASE = (
    database.django_settings(DIRECT_DATABASE_URL, variable=database.DIRECT_URL) if DIRECT_DATABASE_URL else {}
)
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

HAS_EMAIL = bool(env.str("AUTOPOP_EMAIL_URL", ""))
if HAS_EMAIL:
    if urlsplit(env.str("AUTOPOP_EMAIL_URL")).scheme not in env.EMAIL_SCHEMES:
        raise LaunchError("AUTOPOP_EMAIL_URL must look like smtp+tls://USER:PASSWORD@HOST:587.")
    vars().update(env.email_url("AUTOPOP_EMAIL_URL"))
DEFAULT_FROM_EMAIL = env.str("AUTOPOP_EMAIL_FROM", "autopop@localhost")
EMAIL_TIMEOUT = 15

INSTALLED_APPS = [
    "autopop",
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django.forms",
    "django_filters",
    "django_htmx",
    "django_q",
    "django_tables2",
    "ninja",
    "waffle",
]
MIDDLEWARE = [
    "autopop.api.otlp.middleware",
    "django.middleware.security.SecurityMiddleware",
    "csp.middleware.CSPMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "autopop.teams.audit.middleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "autopop.views.htmx.boost_middleware",
]
ROOT_URLCONF = "autopop.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            # Most templates use these tag libraries, so none has to load them.
            "builtins": [
                "django.templatetags.static",
                "django.contrib.humanize.templatetags.humanize",
                "django_tables2.templatetags.django_tables2",
                "autopop.templatetags.cells",
                "autopop.templatetags.corrections",
                "autopop.templatetags.labels",
                "autopop.templatetags.ui",
            ],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{check}Validator"}
    for check in ("MinimumLength", "CommonPassword", "NumericPassword", "UserAttributeSimilarity")
]
LOGIN_URL = "sign_in"
LOGIN_REDIRECT_URL = "home"
LOGOUT_REDIRECT_URL = "sign_in"
PASSWORD_RESET_TIMEOUT = 24 * 3600
ACCOUNT_ADAPTER = "autopop.teams.passwords.AccountAdapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_RATE_LIMITS = {
    "login_failed": "5/5m/key",
    "failed_from_address": "30/5m/ip",
    "reset_password": "3/15m/key",
}

_issuer = env.str("AUTOPOP_OIDC_ISSUER", "").rstrip("/")
OIDC_NAME = env.str("AUTOPOP_OIDC_NAME", "single sign-on") if _issuer else ""
_oidc_app = {
    "provider_id": "oidc",
    "name": OIDC_NAME,
    "client_id": env.str("AUTOPOP_OIDC_CLIENT_ID", ""),
    "secret": env.str("AUTOPOP_OIDC_CLIENT_SECRET", ""),
    "settings": {"server_url": _issuer, "oauth_pkce_enabled": True},
}
if _issuer and not _oidc_app["client_id"]:
    raise LaunchError("AUTOPOP_OIDC_ISSUER needs AUTOPOP_OIDC_CLIENT_ID too.")
SOCIALACCOUNT_ADAPTER = "autopop.teams.oidc.Adapter"
SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [_oidc_app] if _issuer else []}}

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "img-src": ["'self'", "data:"],
        "object-src": ["'none'"],
        "base-uri": ["'none'"],
        "frame-ancestors": ["'none'"],
        # Browsers apply this to redirects too, and an issuer may pass people on to other hosts.
        "form-action": ["'self'", *([f"{urlsplit(_issuer).scheme}:"] if _issuer else [])],
    }
}
TIME_ZONE = "UTC"
USE_I18N = False

STATIC_URL = "/static/"
# A wheel carries the top-level static/ inside the package, where Django finds it unaided.
STATICFILES_DIRS = [] if (PACKAGE_DIR / "static").is_dir() else [PACKAGE_DIR.parent / "static"]
WHITENOISE_USE_FINDERS = True

CACHES = {
    # This holds the sign-in limits, which every process must share. A low MAX_ENTRIES would evict them.
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "autopop_cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    },
    "local": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
    "none": {"BACKEND": "django.core.cache.backends.dummy.DummyCache"},
}
WAFFLE_FLAG_MODEL = "autopop.Flag"
# A cache in each process would serve stale flags.
WAFFLE_CACHE_NAME = "none"

Q_CLUSTER: dict[str, Any] = {
    "name": "quick",
    "broker_class": "autopop.server.broker.WakeupBroker",
    "workers": limits.whole_number("QUICK_WORKERS", 3),
    "cache": "local",
    "timeout": 120,
    "retry": 600,
    "save_limit": -1,
    "catch_up": False,
    # Slow workers are never recycled, because their outside calls go on between tasks.
    "ALT_CLUSTERS": {
        "slow": {"workers": limits.whole_number("SLOW_WORKERS", 4), "scheduler": False, "recycle": 10**9}
    },
}

CURRENCY = env.str("AUTOPOP_CURRENCY", "") or "USD"
METRICS_TOKEN = env.str("AUTOPOP_METRICS_TOKEN", "")

_log_format = env.str("AUTOPOP_LOG_FORMAT", "") or ("text" if sys.stderr.isatty() else "json")
if _log_format not in ("json", "text"):
    raise LaunchError("AUTOPOP_LOG_FORMAT must be json or text.")
_log_level = env.str("AUTOPOP_LOG_LEVEL", "").upper() or "INFO"
if _log_level not in logging.getLevelNamesMapping():
    raise LaunchError("AUTOPOP_LOG_LEVEL must be DEBUG, INFO, WARNING or ERROR.")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"line": {"()": "autopop.server.logs.Formatter", "as_json": _log_format == "json"}},
    "filters": {"disallowed_host": {"()": "autopop.server.logs.DisallowedHostFilter"}},
    "handlers": {"terminal": {"class": "logging.StreamHandler", "formatter": "line"}},
    "root": {"handlers": ["terminal"], "level": "WARNING"},
    "loggers": {
        "autopop": {"level": _log_level},
        "django": {"handlers": [], "level": "WARNING"},
        "django.request": {"level": "ERROR"},  # This leaves out 4xx responses.
        "django.security.DisallowedHost": {"filters": ["disallowed_host"]},
        # uvicorn copies this logger's handlers and level. Its warnings are about clients' mistakes.
        "gunicorn.error": {"handlers": ["terminal"], "level": "ERROR", "propagate": False},
    },
}
