"""Keeps other people's text from steering the terminal, and secrets out of messages."""

import json
import re

# Controls but tab and newline, the marks that reorder text, and what cannot be encoded.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_PASSWORD = re.compile(r"(://[^:/\s]*:)\S*(@)|(\bpassword=)[^&\s]+")
_secrets: set[str] = set()

WAITS_FOR = {
    "approval": "waits for approval",
    "client": "waits for the user's answer",
    "later": "waits for its job's answer",
    "unknown": "may or may not have taken effect",
}


def printable(text: str) -> str:
    """Spell out unsafe characters as JSON does, so that JSON stays JSON."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def signature(name: str, arguments: object) -> str:
    """A call in full, as a person approves it."""
    if not isinstance(arguments, dict):
        return one_line(name)
    pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return one_line(f"{name}({', '.join(pairs)})")


def approval_question(name: str, arguments: object) -> str:
    return f"Run {signature(name, arguments)}?"


def waiting_line(id: str, name: str, arguments: object, kind: str) -> str:
    """A call that waits, as every list shows it. `kind` is a `Pending.kind`, or `unknown`."""
    return f"  {id}  {signature(name, arguments)}  {WAITS_FOR[kind]}"


def keep_secret(secret: str) -> None:
    """Have `redact` remove this text from now on."""
    if secret:
        _secrets.add(secret)


def redact(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        # A placeholder key such as "local" must not eat into "localhost".
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "***", text)
    return _URL_PASSWORD.sub(r"\1\3***\2", text)
