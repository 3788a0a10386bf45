"""Build each round's request. No I/O."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import openai
from openai import NotGiven, Omit
from pydantic import BaseModel, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

from .._tools.kinds import request_tools
from .._types.json import Json, scrub
from .ledger import Ledger

SERVER_STATE = ("previous_response_id", "conversation")
_NOT_FIELDS = {
    "input": "pass it to run()",
    "stream": "pass it to Runner()",
    "extra_body": "put its fields in `request` itself",
    "extra_headers": "use client.with_options()",
    "extra_query": "use client.with_options()",
    "timeout": "use client.with_options()",
}
_ENCRYPTED_REASONING = "reasoning.encrypted_content"


def body_fields(request: Mapping[str, Any] | None, *, shared: bool) -> Json:
    """A checked, plain copy of a caller's `request`."""
    if not request:
        return {}
    fields: Json = _plain(request)
    for name, fix in _NOT_FIELDS.items():
        if name in fields:
            raise ValueError(f"`request` cannot hold {name!r}: {fix}")
    if fields.get("background"):
        raise ValueError(
            "`request` cannot ask for a background response: the runner waits for each"
        )
    state = [name for name in SERVER_STATE if fields.get(name)]
    if state and shared:
        raise ValueError(f"{state[0]!r} would be shared by every user's runs: pass it to run()")
    if len(state) > 1:
        raise ValueError("`request` takes 'previous_response_id' or 'conversation', not both")
    return fields


def _plain(value: Any) -> Any:
    """As the SDK would send it: nothing omitted, and no field that was never set."""
    if isinstance(value, Mapping):
        return {k: _plain(v) for k, v in value.items() if not isinstance(v, Omit | NotGiven)}
    if isinstance(value, list | tuple | set | frozenset | Iterator):
        return [_plain(each) for each in value]
    if isinstance(value, openai.BaseModel):
        return _plain(value.to_dict(warnings=False))
    if isinstance(value, BaseModel):
        return _plain(value.model_dump(by_alias=True))
    if is_dataclass(value) and not isinstance(value, type):
        # Not straight to JSON, which would put stars in a secret's place.
        return _plain(TypeAdapter(Any).dump_python(value, by_alias=True))
    return value if isinstance(value, SecretStr) else scrub(to_jsonable_python(value))


def without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def next_fields(request: Json, ledger: Ledger) -> Json:
    """The next round's body, without its input and the run's own tools."""
    fields = dict(request)
    if fields.get("store") is False and _ENCRYPTED_REASONING not in fields.get("include", ()):
        # Reasoning that the server does not keep can only be replayed whole.
        fields["include"] = [*fields.get("include", ()), _ENCRYPTED_REASONING]
    if not ledger.rounds:
        return fields
    if "previous_response_id" in fields and ledger.has_server_state:
        fields["previous_response_id"] = ledger.response_id
    choice = fields.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        fields["tool_choice"] = {**choice, "mode": "auto"}
    elif choice not in (None, "none"):
        fields["tool_choice"] = "auto"  # a forced choice would have the model call for ever
    return fields


def body_of(fields: Json, items: list[Json], ledger: Ledger, *, is_out_of_rounds: bool) -> Json:
    body = {**fields, "input": items}
    names = ledger.tools if ledger.offered is None else ledger.offered
    if tools := request_tools([ledger.tools[name] for name in names], body.pop("tools", ())):
        body["tools"] = tools
        if is_out_of_rounds:
            body["tool_choice"] = "none"
    return body
