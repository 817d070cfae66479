"""Masks row keys. If a key holds personal data that its dataset masks, a keyed hash is stored instead.

    ann@example.com -> masked-w3k5c2xq7hdyl4rbnm6tfe2aju

The hash is the row's identity, itself a hash of the key, encrypted with the team's secret. Nobody can test
a guess against an export. Decrypting it gives the identity back, so both forms of a key find the same row.
"""

import base64
import re
from functools import cached_property
from uuid import UUID

from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes

from autopop.models import Dataset, TeamSalt
from autopop.text import personal_data
from autopop.text.hashing import identity_of

PREFIX = "masked-"
# The last character of 16 bytes in base32 carries only three bits.
_HASHED = re.compile(rf"{PREFIX}[a-z2-7]{{25}}[aeimquy4]")


def is_hashed(key: str) -> bool:
    return bool(_HASHED.fullmatch(key))


def hashed(key: str, encryptor: CipherContext) -> str:
    block = encryptor.update(identity_of("key", key).bytes)
    return PREFIX + base64.b32encode(block).decode().rstrip("=").lower()


def cipher(secret: UUID) -> Cipher[modes.ECB]:
    # ECB fits here, because an identity is one block and must always encrypt to the same result.
    return Cipher(algorithms.AES(secret.bytes), modes.ECB())


class RowKeys:
    """Masks a dataset's keys and finds their identities. It reads the team's secret only when needed."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def masked(self, key: str) -> str:
        if not self.dataset.masks or is_hashed(key) or not personal_data.kinds_in(key, self.dataset.masks):
            return key
        return hashed(key, self._cipher.encryptor())

    def identity(self, key: str) -> UUID:
        if not is_hashed(key):
            return identity_of("key", key)
        block = base64.b32decode(f"{key.removeprefix(PREFIX).upper()}======")
        return UUID(bytes=self._cipher.decryptor().update(block))

    @cached_property
    def _cipher(self) -> Cipher[modes.ECB]:
        return cipher(TeamSalt.objects.get_or_create(team_id=self.dataset.team_id)[0].secret)
