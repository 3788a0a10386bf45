"""The Vercel AI SDK's UI message stream, as `useChat` speaks it."""

from typing import Any, ClassVar

from pydantic import BaseModel, Field
from pydantic_core import from_json

from .._types.json import Json
from .._types.waiting import Answer
from ..journal import Approval
from ._bodies import Decision, Name, Reason, failed_with, validating
from ._content import attachment, content_from
from ._front_end import FrontEnd, Held, Submission
from ._problems import Problem

_FINISH_REASONS = {
    "completed": "stop",
    "paused": "tool-calls",
    "refused": "content-filter",
    "incomplete": "length",
    "token_limit": "length",
}
_WAITING = {status: {status: True} for status in ("awaiting_approval", "answer_later")}
"""The output that a call is shown with while it waits for someone else."""


class _Approval(BaseModel, strict=True):
    id: Name
    approved: bool | None = None
    reason: Reason | None = None


class _Part(BaseModel, strict=True):
    type: str
    text: str = ""
    mediaType: str = ""
    url: str = ""
    filename: str | None = None
    toolCallId: str = ""
    state: str = ""
    approval: _Approval | None = None
    output: Any = None
    errorText: str = ""
    providerExecuted: bool | None = None


class _Message(BaseModel, strict=True):
    id: Name
    parts: list[_Part] = Field(fail_fast=True)


class AiSdkBody(BaseModel, strict=True):
    id: Name
    messages: list[dict[str, Any]] = Field(fail_fast=True)
    trigger: str = "submit-message"
    messageId: str | None = None


class AiSdk(FrontEnd):
    headers: ClassVar = {"X-Vercel-AI-UI-Message-Stream": "v1"}
    last_line = "[DONE]"

    def __init__(self, body: AiSdkBody | None = None) -> None:
        """A client that joins a run sends no body, and is told all of it."""
        super().__init__()
        self._parts: list[_Part] = []
        self._denied: set[str] = set()
        self._is_in_step = False
        if body:
            self._read(body)

    def _read(self, body: AiSdkBody) -> None:
        messages = body.messages
        # `messageId` names the message that the answers are in. Any after it were sent and refused.
        if body.trigger == "submit-message":
            named = [n for n, each in enumerate(messages) if each.get("id", "") == body.messageId]
            messages = messages[: named[-1] + 1] if named else messages
        questions = [each for each in messages if each.get("role") == "user"]
        if not questions:
            raise Problem("invalid_request", "messages: there is no user message")
        with validating("messages"):
            question = _Message.model_validate(questions[-1])
            content = content_from([_translated(part) for part in question.parts if _is_said(part)])
            goes_on = messages[-1].get("role") == "assistant"
            self._parts = _Message.model_validate(messages[-1]).parts if goes_on else []
        self._denied = {
            part.toolCallId
            for part in self._parts
            if part.approval and part.approval.approved is False
        }
        decisions = {
            part.approval.id: _decision(part.approval)
            for part in self._parts
            if part.state == "approval-responded" and part.approval
        }
        outputs = {part.toolCallId: _answer(part) for part in self._parts if _has_output(part)}
        self.submission = Submission(body.id, question.id, content, decisions, outputs)

    def start(self, run_id: str) -> Held:
        self.say("start", messageId=run_id, messageMetadata={"run_id": run_id})
        steps = [n for n, part in enumerate(self._parts) if part.type == "step-start"]
        last = self._parts[steps[-1] :] if steps else []
        text = "".join(part.text for part in last if part.type == "text")
        return Held(_calls_in(self._parts), _calls_in(last), text)

    def new_round(self, round_id: str) -> None:
        self._end_step()
        self.say("start-step")
        self._is_in_step = True

    def reset_round(self, round_id: str) -> None:
        self.say("reset-step")

    def open_text(self, round_id: str, kind: str) -> None:
        self.say(f"{kind}-start", id=round_id)

    def add_text(self, round_id: str, kind: str, text: str) -> None:
        self.say(f"{kind}-delta", id=round_id, delta=text)

    def close_text(self, round_id: str, kind: str) -> None:
        self.say(f"{kind}-end", id=round_id)

    def call(self, round_id: str, id: str, call: Json, *, is_clients: bool) -> None:
        fields = {"toolName": call["name"], "input": call["arguments"]}
        self.say("tool-input-available", toolCallId=id, **fields, providerExecuted=not is_clients)

    def emitted(self, id: str, data: object) -> None:
        self.say("data-emitted", id=id, data=data)

    def output(self, id: str, status: str, output: str | list[Json]) -> None:
        told = from_json(output) if isinstance(output, str) else {"data": output}
        if status == "ok":
            self.say("tool-output-available", toolCallId=id, output=told["data"])
        elif status in _WAITING:
            self.say("tool-output-available", toolCallId=id, output=_WAITING[status])
        elif id in self._denied:
            self.say("tool-output-denied", toolCallId=id)  # valid only after this client's no
        else:
            self.say("tool-output-error", toolCallId=id, errorText=told["error"])

    def finish(self, summary: Json, asked: dict[str, Approval]) -> None:
        for id, approval in asked.items():
            self.say("tool-approval-request", approvalId=approval.id, toolCallId=id)
        self._end_step()
        reason = _FINISH_REASONS.get(summary["status"], "other")
        self.say("finish", finishReason=reason, messageMetadata=summary)

    def fail(self, problem: Problem) -> None:
        self.say("error", errorText=str(problem))

    def _end_step(self) -> None:
        if self._is_in_step:
            self.say("finish-step")


def _is_said(part: _Part) -> bool:
    return part.type in ("text", "file")


def _translated(part: _Part) -> Json:
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    return attachment(part.mediaType, part.url, part.filename)


def _has_output(part: _Part) -> bool:
    """A client sends back what we showed of a call that still waits, and that is not its output."""
    if part.state == "output-error":
        return not part.providerExecuted
    return part.state == "output-available" and part.output not in _WAITING.values()


def _answer(part: _Part) -> Answer:
    return failed_with(part.errorText) if part.state == "output-error" else Answer(part.output)


def _decision(approval: _Approval) -> Decision:
    return approval.approved or approval.reason or False


def _calls_in(parts: list[_Part]) -> set[str]:
    return {part.toolCallId for part in parts if part.toolCallId}
