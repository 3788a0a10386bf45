"""Tells a call that the server refused from one that it may have accepted.

A refusal proves that nothing ran, but only if it answers the first attempt to start the activity.
Temporal's SDK retries a start whose answer was lost, and reports the last attempt alone. So a write
could be accepted, be refused on the retry, and be reported as if nothing had changed.

The SDK has no option for this. `with_honest_refusals` therefore wraps the client's service, so that
the first attempt is made on its own and a refusal of a later one is never what is raised.
"""

from typing import Any

from .._types.extras import needs_extra

with needs_extra("temporal"):
    from temporalio.api.workflowservice.v1 import (
        StartActivityExecutionRequest,
        StartActivityExecutionResponse,
    )
    from temporalio.client import Client
    from temporalio.service import RPCError, RPCStatusCode, WorkflowService

# The model reads these. The server's own words, which can name hosts, go to the log alone.
_REFUSALS = {
    RPCStatusCode.NOT_FOUND: "does not know this application's namespace",
    RPCStatusCode.INVALID_ARGUMENT: "rejects the name of the task queue, or the size of the call",
    RPCStatusCode.UNAUTHENTICATED: "does not accept this application's credentials",
    RPCStatusCode.PERMISSION_DENIED: "denies this application permission",
    RPCStatusCode.UNIMPLEMENTED: "has standalone activities switched off",
    RPCStatusCode.FAILED_PRECONDITION: "is not taking calls in this application's namespace",
}
# Meeting a limit is no refusal. The server retries within itself too, so it can report a limit
# after it has accepted the call.
_REASONS = {**_REFUSALS, RPCStatusCode.RESOURCE_EXHAUSTED: "is over a limit of rate or size"}
_FINAL = {*_REFUSALS, RPCStatusCode.ALREADY_EXISTS}


class Refused(Exception):
    """The only attempt to start an activity was refused. `__cause__` is the server's answer."""


def is_refusal(error: RPCError) -> bool:
    return error.status in _REFUSALS


def reason(error: BaseException | None) -> str:
    known = _REASONS.get(error.status) if isinstance(error, RPCError) else None
    return f"The service that runs this tool {known or 'cannot be reached'}."


def with_honest_refusals(client: Client) -> Client:
    """The same client, except that a start raises a refusal only from its first attempt."""
    config = client.config(active_config=True)
    config["plugins"] = []  # The active configuration already has their changes.
    return _Client(**config)


class _Client(Client):
    @property
    def workflow_service(self) -> WorkflowService:
        return _Service(super().workflow_service)  # type: ignore[return-value]


class _Service:
    def __init__(self, service: WorkflowService) -> None:
        self._service = service

    def __getattr__(self, name: str) -> Any:
        return getattr(self._service, name)

    async def start_activity_execution(
        self, request: StartActivityExecutionRequest, *, retry: bool, **options: Any
    ) -> StartActivityExecutionResponse:
        start = self._service.start_activity_execution
        try:
            return await start(request, retry=False, **options)
        except RPCError as first:
            if first.status in _FINAL:
                raise
            try:
                # The request keeps its id, so the server starts the activity at most once.
                return await start(request, retry=retry, **options)
            except RPCError as last:
                if is_refusal(last):
                    raise first from last
                raise
