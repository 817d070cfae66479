"""Limits on guessing passwords, and links that reset one."""

import logging
from ipaddress import ip_address

from allauth.account.adapter import DefaultAccountAdapter, get_adapter
from allauth.core import ratelimit
from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator
from django.core import mail
from django.core.cache import cache
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Q
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode

from autopop.teams import audit, usernames

TOO_MANY = "There have been too many wrong passwords. Wait five minutes, then try again."
MAIL_CHECK_SECONDS = 10

log = logging.getLogger(__name__)


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    error_messages = DefaultAccountAdapter.error_messages | {"too_many_login_attempts": TOO_MANY}

    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def get_client_ip(self, request: HttpRequest) -> str:
        return client_address(request) or str(request.META["REMOTE_ADDR"])

    def add_message(self, *args: object, **kwargs: object) -> None:
        """Drop allauth's own messages, since our pages have theirs."""


def client_address(request: HttpRequest) -> str | None:
    """The client's IP address, or None if it may be a proxy's. A limit on that would lock everyone out."""
    hops = [request.META.get("REMOTE_ADDR", "")]
    if settings.PROXY_COUNT:
        hops += reversed(request.headers.get("X-Forwarded-For", "").split(","))
    try:
        address = ip_address(hops[settings.PROXY_COUNT or 0].strip())
    except (IndexError, ValueError):
        return None
    is_known = settings.PROXY_COUNT is not None or (address.is_global and not request.is_secure())
    return str(address) if is_known else None


def authenticate(request: HttpRequest, *, username: str, password: str) -> User | None:
    """The user, or None for a wrong password. Raises ValidationError after too many of those."""
    by_address = client_address(request) is not None
    if by_address and not ratelimit.consume(request, action="failed_from_address", dry_run=True):
        raise ValidationError(TOO_MANY)
    if named := usernames.find(username):
        username = named.username
    user: User | None = get_adapter().authenticate(request, username=username, password=password)
    if by_address and not user:
        ratelimit.consume(request, action="failed_from_address")
    return user


def forget_failures(request: HttpRequest, user: User) -> None:
    ratelimit.clear(request, action="login_failed", key=f"login:{user.username.lower()}")


def reset_address(user: User) -> str:
    """Where their reset links go: their address, or else their username if that is one."""
    return user.email or (user.username if usernames.is_address(user.username) else "")


def mail_reset_links(address: str) -> None:
    """Mail a link for each account whose resets go to this address.

    A failure is only logged, because showing it would reveal that the account exists.
    """
    named = Q(email__iexact=address) | Q(email="", username__iexact=address)
    for user in User.objects.filter(named, is_active=True):
        if not user.has_usable_password():
            continue
        text = render_to_string("accounts/reset_mail.txt", {"user": user, "link": _link(user)})
        try:
            mail.send_mail("Reset your autopop password", text, None, [reset_address(user)])
        except (OSError, ValueError) as error:
            log.warning("The reset link of user %s could not be e-mailed: %s", user.pk, type(error).__name__)


def is_mail_server_up() -> bool:
    """A success is cached briefly, so that strangers cannot flood the mail server with logins."""
    if not cache.get("mail_server_is_up"):
        try:
            with mail.get_connection():
                cache.set("mail_server_is_up", True, MAIL_CHECK_SECONDS)
        except OSError as error:
            log.warning("The mail server cannot be used: %s", type(error).__name__)
            return False
    return True


def may_mail_reset(request: HttpRequest, email: str) -> bool:
    return bool(ratelimit.consume(request, action="reset_password", key=email.casefold()))


def check_may_reset(by: User) -> None:
    # A team's admin may not, because the account can belong to other teams too.
    if not by.is_superuser:
        raise PermissionDenied("Only an operator of this installation can make a reset link.")


def reset_link(username: str, *, by: User) -> str:
    check_may_reset(by)
    user = usernames.find(username)
    if not user or not user.is_active:
        raise ValidationError({"username": "No active account has this username."})
    audit.record(None, "account.reset_link_made", user)
    return _link(user)


def _link(user: User) -> str:
    parts = [urlsafe_base64_encode(str(user.pk).encode()), default_token_generator.make_token(user)]
    return settings.BASE_URL + reverse("set_password", args=parts)
