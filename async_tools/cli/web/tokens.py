"""Bearer tokens, given as `CUSTOMER=TOKEN` entries. No message here quotes any part of one."""

import re
from hashlib import sha256
from hmac import compare_digest

from async_tools_db.text import fold

_TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,}")


class Tokens:
    def __init__(self, text: str) -> None:
        """Entries are separated by commas or line breaks, and `#` begins a comment."""
        self._users: dict[bytes, str] = {}
        entries = filter(str.strip, re.split(r"[,\n]", re.sub("#.*", "", text)))
        for number, entry in enumerate(entries, 1):
            user, _, token = (part.strip() for part in entry.partition("="))
            if not (user and _TOKEN.fullmatch(token)):
                raise ValueError(
                    f"entry {number} is not CUSTOMER=TOKEN, with a token of 16 or more letters, "
                    "digits and ._~+/=-"
                )
            if _digest(token) in self._users:
                raise ValueError(f"entry {number} repeats an earlier token")
            self._users[_digest(token)] = fold(user)
        if not self._users:
            raise ValueError("there is no CUSTOMER=TOKEN entry")

    @property
    def users(self) -> list[str]:
        return list(self._users.values())

    def user(self, authorization: str) -> str | None:
        scheme, _, token = authorization.partition(" ")
        given = _digest(token.strip())
        matches = [user for known, user in self._users.items() if compare_digest(known, given)]
        return matches[0] if matches and scheme.lower() == "bearer" else None


def _digest(token: str) -> bytes:
    # Digests have one length, so the comparison does not reveal a token's.
    return sha256(token.encode()).digest()
