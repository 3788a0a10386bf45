"""Every error that a client can get. Its words are fixed, unless it names a bad value."""

import math

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from .._seams import Log
from .._types.errors import Busy, RunError, Unfinished
from .._types.json import Json
from ._public import json_response

_KINDS = {
    "invalid_request": (400, "the request is not valid"),
    "http": (400, "the request is refused"),
    "no_journal": (400, "this service has no journal"),
    "unknown_approval": (400, "decisions: the run has no pending call with one of these ids"),
    "unauthorized": (401, "credentials are missing or wrong"),
    "forbidden": (403, "you may not make this decision"),
    "unknown_run": (404, "there is no such run"),
    "unknown_request": (404, "there is no such request for approval"),
    "unknown_chat": (404, "there is no such chat"),
    "too_slow": (408, "the body took too long to arrive"),
    "already_decided": (409, "another decision stands, or the request lapsed or was withdrawn"),
    "busy": (409, "the run is under way; try again shortly"),
    "incompatible": (409, "this replica's tools cannot go on with the run; nothing was changed"),
    "unfinished": (409, "this chat waits for a decision or an answer"),
    "too_large": (413, "the body is too large"),
    "not_json": (415, "Content-Type: must be application/json"),
    "input_mismatch": (422, "the Idempotency-Key, or message id, was first used with other input"),
    "invalid_decision": (422, "that call takes another kind of decision"),
    "hook": (500, "one of the application's hooks failed"),
    "state": (500, "the run's state cannot be stored"),
    "missing_secret": (500, "the run needs a secret that the service does not have"),
    "aborted": (500, "a tool stopped the run"),
    "internal": (500, "the service failed"),
    "api": (502, "the request to the model failed"),
    "journal": (503, "the journal is unavailable"),
    "lease_lost": (503, "the run was interrupted; resume it"),
    "overloaded": (503, "too many runs are under way; try again shortly"),
    "shutting_down": (503, "the service is shutting down"),
}


class Problem(Exception):
    def __init__(self, code: str, message: str | None = None) -> None:
        self.code = code
        self.status, usual_message = _KINDS[code]
        self.beside: Json = {}
        """More for the body, such as the run so far: writes that happened stay in view."""
        self.headers: dict[str, str] = {}
        self.message = message or usual_message
        super().__init__(self.message)

    @classmethod
    def of(cls, error: Exception, run_id: str) -> "Problem":
        """What a client is told of an error. The error's own text goes only to the log."""
        if isinstance(error, Problem):
            return error
        if isinstance(error, HTTPException):  # the router's, or one that the application raised
            problem = cls("http", error.detail)
            problem.status, problem.headers = error.status_code, dict(error.headers or {})
            return problem
        code = error.code if isinstance(error, RunError) and error.code in _KINDS else "internal"
        problem = cls(code, str(error) if code == "invalid_decision" else None)
        if isinstance(error, Busy):
            problem.headers["Retry-After"] = str(math.ceil(max(1, min(error.retry_after, 3600))))
        if isinstance(error, Unfinished):
            problem.beside["run_id"] = error.run_id
        if problem.status >= 500:
            # An API error's own text is masked, but its cause may quote the key.
            logged = RunError(str(error)) if code == "api" else error
            Log(run_id).failure("run_failed", logged)
        return problem

    def without_the_run(self) -> "Problem":
        """The same problem, for someone who does not own the run."""
        problem = Problem(self.code, self.message)
        problem.status, problem.headers = self.status, self.headers
        return problem

    def body(self) -> Json:
        return {"error": {"code": self.code, "message": self.message}, **self.beside}

    def response(self) -> Response:
        headers = {}
        if self.status == 503 or self.code == "busy":
            headers["Retry-After"] = "1"
        if self.status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        if self.code in ("too_slow", "shutting_down"):
            headers["Connection"] = "close"
        return json_response(self.body(), self.status, headers | self.headers)


async def _answer(request: Request, error: Exception) -> Response:
    if isinstance(error, Problem | RunError | HTTPException):
        return Problem.of(error, request.path_params.get("run_id", "")).response()
    if isinstance(error, ClientDisconnect):
        return Problem("invalid_request", "the body is cut short").response()
    return Problem("internal").response()  # Starlette then raises it again, for the server's log


HANDLERS = dict.fromkeys((Problem, RunError, HTTPException, ClientDisconnect, Exception), _answer)
