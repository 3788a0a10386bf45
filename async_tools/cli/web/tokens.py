"""Bearer tokens, given as `USER=TOKEN` entries. No message here quotes any part of one."""

import os
import re
from collections.abc import Callable
from hashlib import sha256
from hmac import compare_digest
from pathlib import Path

from ..errors import CommandError
from ..flags import TOKENS_VARIABLE

_ENTRY = re.compile(
    r"""(?:export (?!=))?(?P<around_user>["']?)(?P<user>[^="'\ufffd]+?)(?P=around_user)"""
    r""" ?= ?(?P<quote>["']?)(?P<token>[A-Za-z0-9._~+/=-]{16,})(?P=quote)"""
)


class Tokens:
    def __init__(self, text: str, spell: Callable[[str], str] = str) -> None:
        """Entries are written as in a .env file, or with commas between."""
        self._users: dict[bytes, str] = {}
        entries = filter(None, map(str.strip, re.split(r"[,\n]", re.sub("#.*", "", text))))
        for number, entry in enumerate(entries, 1):
            match = _ENTRY.fullmatch(" ".join(entry.split()))
            if not (match and match["user"].isprintable()):
                raise ValueError(
                    f"entry {number} is not USER=TOKEN, with a token of 16 or more letters, "
                    "digits and ._~+/=-"
                )
            if _digest(match["token"]) in self._users:
                raise ValueError(f"entry {number} repeats an earlier token")
            self._users[_digest(match["token"])] = spell(match["user"])
        if not self._users:
            raise ValueError("there is no USER=TOKEN entry")

    @property
    def users(self) -> list[str]:
        return list(self._users.values())

    def user(self, authorization: str) -> str | None:
        scheme, _, token = authorization.partition(" ")
        given = _digest(token.strip())
        matches = [user for known, user in self._users.items() if compare_digest(known, given)]
        return matches[0] if matches and scheme.lower() == "bearer" else None


def read_tokens(path: Path | None, spell: Callable[[str], str]) -> Tokens | None:
    try:
        text = path.read_text("utf-8-sig", "replace") if path else os.environ.get(TOKENS_VARIABLE)
        return None if text is None else Tokens(text, spell)
    except OSError as error:
        # Without the path, in case the entries themselves were given in its place.
        raise CommandError(f"cannot read the --tokens file: {error.strerror}") from error
    except ValueError as error:
        raise CommandError(f"{path or TOKENS_VARIABLE}: {error}") from error


def _digest(token: str) -> bytes:
    # Digests have one length, so the comparison does not reveal a token's.
    return sha256(token.encode()).digest()
