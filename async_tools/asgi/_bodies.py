"""What a client may send."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from typing import Annotated, TypeVar

import anyio
from pydantic import AfterValidator, BaseModel, Field, PlainValidator, ValidationError
from starlette.requests import Request

from .._types.errors import ToolError
from .._types.json import clip
from .._types.waiting import Answer, Edit
from ._content import Content, Text, content_of
from ._problems import Problem
from ._stored import require_chat_id

_BODY_SECONDS = 30
_SLOWEST_BYTES_A_SECOND = 16_384
_MAX_REASON_LENGTH = 1000
_A_YES = re.compile(r"\W*(y|yes|true|1|ok|okay|approved?|(accept|allow|confirm)(ed)?)\W*")


class Withdrawal:
    """A run's owner takes back one request for approval, which needs no right to decide."""


Body = TypeVar("Body", bound=BaseModel)
Verdict = bool | str | Edit
Decision = Verdict | Answer | Withdrawal
Name = Annotated[str, Field(min_length=1, max_length=255)]
Reason = Annotated[str, Field(max_length=_MAX_REASON_LENGTH)]


def _verdict_of(value: object) -> Verdict:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and len(value) <= _MAX_REASON_LENGTH:
        if _A_YES.fullmatch(unicodedata.normalize("NFKC", value).casefold()):
            raise ValueError("a string is a reason to refuse; send true, with no quotes, for a yes")
        return value
    if isinstance(value, dict) and len(value) == 1 and isinstance(value.get("arguments"), dict):
        return Edit(value["arguments"])
    raise ValueError(
        f"must be true, false, a reason to refuse of at most {_MAX_REASON_LENGTH} characters, "
        'or {"arguments": {...}}; a client tool takes {"answer": value}'
    )


def _decision_of(value: object) -> Decision:
    match value:
        case {"answer": answer, **others} if not others:
            return Answer(answer)
        case {"error": str(message), **others} if not others:
            return failed_with(message)
        case {"withdraw": True, **others} if not others:
            return Withdrawal()
    return _verdict_of(value)


def failed_with(message: str) -> Answer:
    return Answer(ToolError(clip(message, _MAX_REASON_LENGTH)))


class Empty(BaseModel, extra="forbid", strict=True):
    pass


class NewRun(Empty):
    input: Annotated[Content, PlainValidator(content_of)]
    chat_id: Annotated[Text, AfterValidator(require_chat_id)] | None = None
    previous_run_id: Text | None = None


class Resumption(Empty):
    decisions: dict[Text, Annotated[Decision, PlainValidator(_decision_of)]] = {}


class Ruling(Empty):
    decision: Annotated[Verdict, PlainValidator(_verdict_of)]


class Paging(BaseModel):
    limit: int = Field(20, ge=1, le=100)
    cursor: str = ""


async def read_body(request: Request, shape: type[Body], max_bytes: int) -> Body:
    # A browser lets another site post any other type, with the user's cookies and no CORS check.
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
