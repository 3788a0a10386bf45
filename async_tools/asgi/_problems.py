"""Every error that a client can get. The words are fixed here: none comes from an exception."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from .._base.errors import RunError
from .._base.json import Json
from .._base.log import Log
from .._base.records import Result
from ._public import json_response, public_result

_KINDS = {
    "invalid_request": (400, "the request is not valid"),
    "no_journal": (400, "this service has no journal"),
    "unknown_approval": (400, "decisions: the run has no pending call with one of these ids"),
    "unauthorized": (401, "credentials are missing or wrong"),
    "unknown_run": (404, "there is no such run"),
    "busy": (409, "the run is under way; try again shortly"),
    "unfinished": (409, "the run has not ended"),
    "too_large": (413, "the body is larger than 1 MiB"),
    "not_json": (415, "Content-Type: must be application/json"),
    "input_mismatch": (422, "Idempotency-Key: it was first used with another body"),
    "aborted": (500, "a tool stopped the run"),
    "internal": (500, "the service failed"),
    "api": (502, "the request to the model failed"),
    "journal": (503, "the journal is unavailable"),
    "lease_lost": (503, "the run was interrupted; resume it"),
    "overloaded": (503, "too many runs are under way; try again shortly"),
    "shutting_down": (503, "the service is shutting down"),
}


class Problem(Exception):
    def __init__(
        self, code: str, message: str | None = None, result: Result[Any] | None = None
    ) -> None:
        self.code = code
        self.status, usual_message = _KINDS[code]
        self.result = result
        super().__init__(message or usual_message)

    @classmethod
    def of(cls, error: RunError, run_id: str, result: Result[Any] | None = None) -> "Problem":
        """The detail goes to the log instead."""
        problem = cls(error.code if error.code in _KINDS else "internal", result=result)
        if problem.status >= 500:
            # An API error's own text is masked, but its cause may quote the key.
            logged = RunError(str(error)) if error.code == "api" else error
            Log(run_id).failure("run_failed", logged)
        return problem

    def body(self) -> Json:
        body: Json = {"error": {"code": self.code, "message": str(self)}}
        if self.result:
            body["result"] = public_result(self.result)  # writes that happened stay in view
        return body

    def response(self) -> Response:
        headers = {}
        if self.status == 503 or self.code == "busy":
            headers["Retry-After"] = "1"
        if self.status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        return json_response(self.body(), self.status, headers)


async def _answer(request: Request, error: Exception) -> Response:
    if isinstance(error, Problem):
        return error.response()
    if isinstance(error, HTTPException):  # the router's, or one that `authenticate` chose to raise
        body = {"error": {"code": "http", "message": error.detail}}
        return json_response(body, error.status_code, dict(error.headers or {}))
    if isinstance(error, ClientDisconnect):
        return Problem("invalid_request", "the body is cut short").response()
    return Problem("internal").response()  # Starlette then raises it again, for the server's log


HANDLERS = dict.fromkeys((Problem, HTTPException, ClientDisconnect, Exception), _answer)
