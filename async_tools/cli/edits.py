"""`--edit ID NAME=VALUE`, as decisions."""

import json
import re
from collections.abc import Sequence
from typing import Any

from .errors import CommandError
from .options import fold


def read_edits(typed: Sequence[Sequence[str]]) -> dict[str, dict[str, str]]:
    """The text of each replaced argument, by pending id and name."""
    edits: dict[str, dict[str, str]] = {}
    for pending_id, change in typed:
        if not (match := re.fullmatch(r"(.+?)\s*[=＝]\s*(.*)", change, re.DOTALL)):
            raise CommandError(f"--edit takes an id and NAME=VALUE, not {change!r}")
        edits.setdefault(fold(pending_id), {})[match[1]] = match[2]
    return edits


def edited_value(text: str, before: object) -> Any:
    """JSON, except that text needs no quotes. So `zip=10115` stays text if the model's was."""
    try:
        if isinstance(before, str):
            return json.loads(text) if text == "null" or text.startswith('"') else text
        return json.loads(text if text.startswith(('"', "[", "{")) else fold(text))
    except ValueError:
        return text
