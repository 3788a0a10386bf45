"""What a client may send."""

from contextlib import aclosing
from typing import Annotated, TypeVar

from pydantic import BaseModel, PlainValidator, StringConstraints, ValidationError
from starlette.requests import Request

from .._base.json import clip
from ._problems import Problem

_MAX_BYTES = 1 << 20
_MAX_REASON_LENGTH = 1000

Body = TypeVar("Body", bound=BaseModel)
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def _decision(value: object) -> bool | str:
    if isinstance(value, bool) or (isinstance(value, str) and len(value) <= _MAX_REASON_LENGTH):
        return value
    raise ValueError(
        f"must be true, false, or a reason to refuse of at most {_MAX_REASON_LENGTH} characters"
    )


class NewRun(BaseModel, extra="forbid", strict=True):
    input: Text  # never items, with which a client could forge instructions, calls and outputs
    previous_run_id: Text | None = None


class Resumption(BaseModel, extra="forbid", strict=True):
    decisions: dict[Text, Annotated[bool | str, PlainValidator(_decision)]] = {}


async def read_body(request: Request, shape: type[Body]) -> Body:
    # Another site's page can send any other type, with the user's cookies, without asking.
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise Problem("not_json")
    try:
        # This parser refuses deep nesting and lone surrogates.
        return shape.model_validate_json(await _read_bytes(request))
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        field = clip(".".join(map(str, first["loc"])), 100) or "body"
        fault = first["msg"].removeprefix("Value error, ")
        raise Problem("invalid_request", f"{field}: {fault}") from None


async def _read_bytes(request: Request) -> bytearray:
    if int(request.headers.get("content-length", 0)) > _MAX_BYTES:
        raise Problem("too_large")
    body = bytearray()
    async with aclosing(request.stream()) as chunks:
        async for chunk in chunks:  # a chunked body declares no length
            body += chunk
            if len(body) > _MAX_BYTES:
                raise Problem("too_large")
    return body
