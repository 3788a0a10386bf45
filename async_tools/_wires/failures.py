"""Classify a failure to get a response, so that the engine can decide what to do next.

There are three kinds. A passing fault, such as a broken stream or an overloaded server, is worth
asking again. A fault of this model or account, such as a spent quota, is worth asking a fallback.
A fault of the request would happen anywhere. The SDK has already retried an error that came as an
HTTP status, so only one that came inside a response is marked for retry.
"""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx2
import openai

from .._types.json import Json
from .._types.reply import usage_counts
from .wire import WireError

_PASSING = re.compile("server_error|overloaded|service_unavailable|rate_limit|websocket_")
_QUOTA = re.compile("insufficient_quota|(usage|spend|billing_hard)_limit|credit_balance")
_THE_REQUESTS_FAULT = re.compile("invalid|context_length|policy|image|content_filter")
_SET_UP = re.compile("model_not_found|DeploymentNotFound|invalid_api_key")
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
        failure = _failure_inside_a_response(error, begun)
        cause = openai.APIError(str(error), http, body=error.body)
    elif isinstance(error, openai.APIStatusError):
        is_quota = bool(_QUOTA.search(f"{error.code} {error.type}"))
        elsewhere = is_quota or _is_passing(error.status_code)
        delay = _requested_delay(error.response.headers, error.message)
        of_set_up = _is_of_set_up(error.status_code, error.code)
        failure = WireError(str(error), elsewhere=elsewhere, delay=delay, of_set_up=of_set_up)
    elif isinstance(error, openai.APIConnectionError):
        begun = not isinstance(error.__cause__, _NEVER_SENT)
        failure = WireError(str(error), elsewhere=True, begun=begun)
    else:
        failure = WireError(str(error) or type(error).__name__, begun=begun)
    failure.__cause__ = cause
    return failure


def broken(cause: BaseException, *, begun: bool = True) -> WireError:
    """What to raise when the connection fails in the middle of a response."""
    failure = WireError(str(cause) or type(cause).__name__, retry=True, elsewhere=True, begun=begun)
    failure.__cause__ = cause
    return failure


def _failure_inside_a_response(error: ResponseFailed, begun: bool) -> WireError:
    body, event = error.body, error.event
    code = str(body.get("code") or "")
    # Each server has its own place for the HTTP status that the error stands for.
    numbers = (event.get("status"), body.get("status"), body.get("status_code"), code)
    status = next((int(n) for n in map(str, numbers) if re.fullmatch("[45][0-9]{2}", n)), None)
    code_and_type = f"{code} {body.get('type')}"
    if _QUOTA.search(code_and_type):
        retry, elsewhere = False, True
    elif isinstance(error, BrokenStream) or _PASSING.search(code) or not any(body.values()):
        retry = elsewhere = True
    elif status:
        retry = elsewhere = _is_passing(status)
    elif _THE_REQUESTS_FAULT.search(code_and_type):
        retry = elsewhere = False
    else:
        retry, elsewhere = bool(_PASSING.search(code_and_type)), True
    headers = body.get("headers") or event.get("headers")
    return WireError(
        str(error),
        retry=retry,
        elsewhere=elsewhere,
        delay=_requested_delay(headers if isinstance(headers, dict) else {}, str(error)),
        begun=begun,
        usage=usage_counts(event.get("usage")),
        of_set_up=_is_of_set_up(status, code),
    )


def _is_passing(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _is_of_set_up(status: int | None, code: str | None) -> bool:
    """A 403 or a 404 alone is not: some servers send them for a flagged text or an image."""
    return status in (401, 402) or bool(_SET_UP.search(str(code)))


def _requested_delay(headers: Mapping[str, Any], message: str) -> float | None:
    """The seconds that the server asks us to wait, in a header or else in its message."""
    named = {name.lower(): str(value) for name, value in headers.items()}
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(named.get(name, "")) / per_second
            if 0 <= seconds < math.inf:
                return seconds
        except ValueError:
            date = parsedate_tz(named.get(name))
            if date and date[0] < 10_000:  # A later year would overflow.
                return max(0, mktime_tz(date) - time.time())
    match = _DELAY.search(message)
    if not match:
        return None
    minutes, amount, unit = match.groups()
    return 60 * float(minutes or 0) + float(amount) / (1000 if unit.lower() == "ms" else 1)
