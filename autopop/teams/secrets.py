"""Encrypts the secrets that teams store, with the installation's key."""

from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings


class WrongKey(Exception):
    def __init__(self) -> None:
        super().__init__(
            "It was stored under another AUTOPOP_ENCRYPTION_KEY. Restore that, or type it again."
        )


def encrypt(secret: str) -> str:
    return Fernet(settings.ENCRYPTION_KEY).encrypt(secret.encode()).decode() if secret else ""


def decrypt(token: str) -> str:
    try:
        return Fernet(settings.ENCRYPTION_KEY).decrypt(token).decode() if token else ""
    except InvalidToken:
        raise WrongKey from None
