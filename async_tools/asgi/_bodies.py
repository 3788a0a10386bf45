"""What a client may send."""

from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from typing import Annotated, TypeVar

import anyio
from pydantic import BaseModel, Field, PlainValidator, ValidationError
from starlette.requests import Request

from .._types.json import clip
from .._types.waiting import Edit
from ._content import Content, Text, content_of
from ._problems import Problem

_BODY_SECONDS = 30
_SLOWEST_BYTES_A_SECOND = 16_384
_MAX_REASON_LENGTH = 1000

Body = TypeVar("Body", bound=BaseModel)
Decision = bool | str | Edit
Name = Annotated[str, Field(min_length=1, max_length=255)]
Reason = Annotated[str, Field(max_length=_MAX_REASON_LENGTH)]


def decision_of(value: object) -> Decision:
    if isinstance(value, bool) or (isinstance(value, str) and len(value) <= _MAX_REASON_LENGTH):
        return value
    if isinstance(value, dict) and len(value) == 1 and isinstance(value.get("arguments"), dict):
        return Edit(value["arguments"])
    raise ValueError(
        f"must be true, false, a reason to refuse of at most {_MAX_REASON_LENGTH} characters, "
        'or {"arguments": {...}}'
    )


_Decision = Annotated[Decision, PlainValidator(decision_of)]


class Empty(BaseModel, extra="forbid", strict=True):
    pass


class NewRun(Empty):
    input: Annotated[Content, PlainValidator(content_of)]
    previous_run_id: Text | None = None


class Resumption(Empty):
    decisions: dict[Text, _Decision] = {}


class Ruling(Empty):
    decision: _Decision


class Paging(BaseModel):
    limit: int = Field(20, ge=1, le=100)
    cursor: str = ""


async def read_body(request: Request, shape: type[Body], max_bytes: int) -> Body:
    # Another site's page can send any other type, with the user's cookies, without asking.
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise Problem("not_json")
    body = await _read_bytes(request, max_bytes)
    with validating():
        # This parser refuses deep nesting and lone surrogates.
        return shape.model_validate_json(body or (b"{}" if shape is Empty else b""))


def read_paging(request: Request) -> Paging:
    with validating():
        return Paging.model_validate(dict(request.query_params))


@contextmanager
def validating(*within: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        field = clip(".".join(map(str, (*within, *first["loc"]))), 100) or "body"
        fault = clip(first["msg"].removeprefix("Value error, "), 200)
        raise Problem("invalid_request", f"{field}: {fault}") from None


async def _read_bytes(request: Request, max_bytes: int) -> bytearray:
    too_large = f"the body is larger than {max_bytes:,} bytes"
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise Problem("too_large", too_large)
    body = bytearray()
    with anyio.move_on_after(_BODY_SECONDS) as clock:
        async with aclosing(request.stream()) as chunks:
            async for chunk in chunks:  # a chunked body declares no length
                body += chunk
                if len(body) > max_bytes:
                    raise Problem("too_large", too_large)
                clock.deadline += len(chunk) / _SLOWEST_BYTES_A_SECOND
        return body
    raise Problem("too_slow")
