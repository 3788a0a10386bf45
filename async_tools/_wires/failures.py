"""Tell a passing fault from one that another model may not have, and from the request's own."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx2
import openai

from .._types.json import Json
from .wire import WireError

_PASSING = re.compile("server_error|overloaded|service_unavailable|rate_limit|websocket_")
_QUOTA = re.compile("insufficient_quota|(usage|spend|billing_hard)_limit|credit_balance")
_THE_REQUESTS_FAULT = re.compile("invalid|context_length|policy|image|content_filter")
_DELAY = re.compile(r"(?:try again in|retry after) (?:(\d+)m)?(\d+(?:\.\d+)?) ?(ms|s)", re.I)
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


class ResponseFailed(Exception):
    """The server said that it failed. `body` is its error object, and `event` what held that."""

    def __init__(self, body: Any, event: Json | None = None) -> None:
        self.body: Json = body if isinstance(body, dict) else {"message": body}
        self.event = event or {}
        super().__init__(self.body.get("message") or "the response failed")


class BrokenStream(ResponseFailed):
    """The response broke off, or cannot be read."""


class TooLarge(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the response is larger than max_response_bytes, which is {limit:,}")


def wire_error(error: Exception, http: httpx2.Request | None, *, begun: bool) -> WireError:
    """What to raise for any error, with its cause set. `http` is the request, if one was sent."""
    cause: BaseException = error
    if isinstance(error, WireError):
        return error
    if isinstance(error, ResponseFailed) and http:
        failure = _inside_a_response(error, begun)
        cause = openai.APIError(str(error), http, body=error.body)
    elif isinstance(error, openai.APIStatusError):
        helps = _passes(error.status_code) or bool(_QUOTA.search(f"{error.code} {error.type}"))
        delay = _delay(error.response.headers, error.message)
        failure = WireError(str(error), elsewhere=helps, delay=delay)
    elif isinstance(error, openai.APIConnectionError):
        begun = not isinstance(error.__cause__, _NEVER_SENT)
        failure = WireError(str(error), elsewhere=True, begun=begun)
    else:
        failure = WireError(str(error) or type(error).__name__, begun=begun)
    failure.__cause__ = cause
    return failure


def broken(cause: BaseException, *, begun: bool = True) -> WireError:
    """What to raise when the transport fails under a response."""
    failure = WireError(str(cause) or type(cause).__name__, retry=True, elsewhere=True, begun=begun)
    failure.__cause__ = cause
    return failure


def _inside_a_response(error: ResponseFailed, begun: bool) -> WireError:
    body, event = error.body, error.event
    code = str(body.get("code") or "")
    numbers = (event.get("status"), body.get("status"), body.get("status_code"), code)
    status = next((int(n) for n in map(str, numbers) if re.fullmatch("[45][0-9]{2}", n)), None)
    names = f"{code} {body.get('type')}"
    if _QUOTA.search(names):
        retry, elsewhere = False, True
    elif isinstance(error, BrokenStream) or _PASSING.search(code) or not any(body.values()):
        retry = elsewhere = True
    elif status:
        retry = elsewhere = _passes(status)
    elif _THE_REQUESTS_FAULT.search(names):
        retry = elsewhere = False
    else:
        retry, elsewhere = bool(_PASSING.search(names)), True
    headers, usage = body.get("headers") or event.get("headers"), event.get("usage")
    return WireError(
        str(error),
        retry=retry,
        elsewhere=elsewhere,
        delay=_delay(headers if isinstance(headers, dict) else {}, str(error)),
        begun=begun,
        usage=usage if isinstance(usage, dict) else None,
    )


def _passes(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _delay(headers: Mapping[str, Any], message: str) -> float | None:
    named = {name.lower(): str(value) for name, value in headers.items()}
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            if 0 <= (seconds := float(named.get(name, "")) / per_second) < math.inf:
                return seconds
        except ValueError:
            if (date := parsedate_tz(named.get(name))) and date[0] < 10_000:
                return max(0, mktime_tz(date) - time.time())
    if match := _DELAY.search(message):
        minutes, amount, unit = match.groups()
        return 60 * float(minutes or 0) + float(amount) / (1000 if unit.lower() == "ms" else 1)
    return None
