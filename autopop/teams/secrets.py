"""Encrypts the secrets that teams store, with the installation's key."""

from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings

from autopop.server.keys import for_fernet


class WrongKey(Exception):
    def __init__(self) -> None:
        super().__init__(
            "It was stored under another AUTOPOP_ENCRYPTION_KEY. Restore that, or type it again."
        )


def cipher(key: str) -> Fernet:
    return Fernet(for_fernet(key))


def encrypt(secret: str) -> str:
    return cipher(settings.ENCRYPTION_KEY).encrypt(secret.encode()).decode() if secret else ""


def decrypt(token: str) -> str:
    try:
        return cipher(settings.ENCRYPTION_KEY).decrypt(token).decode() if token else ""
    except InvalidToken:
        raise WrongKey from None
