"""AG-UI, the agent-user interaction protocol: how it asks, and how it spells each part of a run.

From a request we take only the last user message, the answers to interrupts, and tool messages that
answer client tools. The other messages never reach the model. We keep them, and add what we send,
because the protocol can take a message back only with a snapshot of all the client's messages.

A request for approval is an interrupt that ends the stream, and the next request answers it. A
client tool is a call that the stream leaves without a result. If a request has a new message as
well as answers, the stream tells the rest of the run that waited, and then that message's run.
"""

from itertools import takewhile
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import to_json

from .._types.json import Json
from .._types.waiting import Answer, Edit
from ..journal import Approval
from ._bodies import Decision, Name, Reason, failed_with, validating
from ._content import attachment, content_from, content_of
from ._front_end import FrontEnd, Held, Submission
from ._problems import Problem


class _Answer(BaseModel, extra="forbid", strict=True):
    """An unknown field is refused, because it might be a condition on the yes."""

    approved: bool
    reason: Reason | None = None
    editedArgs: dict[str, Any] | None = None


class _Resume(BaseModel, strict=True):
    interruptId: Name
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class _Source(BaseModel, strict=True):
    type: Literal["data"]
    value: str
    mimeType: str


class _Part(BaseModel, strict=True):
    type: Literal["text", "image", "document"]
    text: str = ""
    source: _Source | None = None
    metadata: Any = None


class _Question(BaseModel, strict=True):
    id: Name
    content: Any


class _Call(BaseModel, extra="allow", strict=True):
    id: str


class _Shown(BaseModel, extra="allow", strict=True):
    id: str
    role: str
    content: Any = None
    toolCallId: str | None = None
    error: Any = None
    toolCalls: list[_Call] | None = Field(None, fail_fast=True)


class AgUiBody(BaseModel, strict=True):
    threadId: Name
    runId: Name
    messages: list[_Shown] = Field(fail_fast=True)
    resume: list[_Resume] | None = Field(None, fail_fast=True)


class AgUi(FrontEnd):
    def __init__(self, body: AgUiBody, *, takes_edits: bool) -> None:
        super().__init__()
        self._takes_edits = takes_edits
        questions = [each for each in body.messages if each.role == "user"]
        if not questions:
            raise Problem("invalid_request", "messages: there is no user message")
        with validating("messages"):
            question = _Question(id=questions[-1].id, content=questions[-1].content)
            if isinstance(question.content, list):
                content = content_from([_translated(part) for part in question.content])
            else:
                content = content_of(question.content)
        with validating("resume", "payload"):
            decisions = {each.interruptId: _decision(each) for each in body.resume or ()}
        outputs = {
            each.toolCallId: failed_with(str(each.error)) if each.error else Answer(each.content)
            for each in body.messages
            if each.role == "tool" and each.toolCallId and each.id != _output_id(each.toolCallId)
        }
        self.submission = Submission(body.threadId, question.id, content, decisions, outputs)
        self._ids = {"threadId": body.threadId, "runId": body.runId}
        self._messages = {each.id: each.model_dump(exclude_unset=True) for each in body.messages}
        self._texts: dict[str, list[str]] = {}
        self.say("RUN_STARTED", **self._ids)

    def has_message_after(self, run_id: str) -> bool:
        before = takewhile(lambda id: id != self.submission.message_id, self._messages)
        return any(id.startswith(f"{run_id}-") for id in before)

    def start(self, run_id: str) -> Held:
        ours = [
            each
            for id, each in self._messages.items()
            if id.startswith(f"{run_id}-") and each["role"] == "assistant"
        ]
        text = str(ours[-1].get("content") or "") if ours else ""
        return Held(_calls_in(ours), _calls_in(ours[-1:]), text)

    def new_round(self, round_id: str) -> None:
        if _text_id(round_id, "reasoning") in self._messages:  # It was cut off while reasoning.
            self.reset_round(round_id)

    def reset_round(self, round_id: str) -> None:
        for id in [id for id in self._messages if f"{id}-".startswith(f"{round_id}-")]:
            self._texts.pop(id, None)
            if self._messages[id]["role"] == "reasoning":
                # The client keeps reasoning that a snapshot leaves out, so it is emptied instead.
                self._messages[id] = {"id": id, "role": "reasoning", "content": ""}
            else:
                del self._messages[id]
        for id, pieces in self._texts.items():
            self._messages[id]["content"] = "".join(pieces)
        self.say("MESSAGES_SNAPSHOT", messages=[dict(each) for each in self._messages.values()])

    def open_text(self, round_id: str, kind: str) -> None:
        id, role = _text_id(round_id, kind), "assistant" if kind == "text" else "reasoning"
        self._messages.setdefault(id, {"id": id, "role": role})
        if kind == "reasoning":
            self.say("REASONING_START", messageId=id)
        self.say(f"{kind.upper()}_MESSAGE_START", messageId=id, role=role)

    def add_text(self, round_id: str, kind: str, text: str) -> None:
        id = _text_id(round_id, kind)
        self._texts.setdefault(id, []).append(text)
        self.say(f"{kind.upper()}_MESSAGE_CONTENT", messageId=id, delta=text)

    def close_text(self, round_id: str, kind: str) -> None:
        self.say(f"{kind.upper()}_MESSAGE_END", messageId=_text_id(round_id, kind))
        if kind == "reasoning":
            self.say("REASONING_END", messageId=_text_id(round_id, kind))

    def call(self, round_id: str, id: str, call: Json, *, is_clients: bool) -> None:
        name, text = call["name"], _json(call["arguments"])
        message = self._messages.setdefault(round_id, {"id": round_id, "role": "assistant"})
        others = [each for each in message.get("toolCalls") or () if each["id"] != id]
        function = {"name": name, "arguments": text}
        message["toolCalls"] = [*others, {"id": id, "type": "function", "function": function}]
        self.say("TOOL_CALL_START", toolCallId=id, toolCallName=name, parentMessageId=round_id)
        self.say("TOOL_CALL_ARGS", toolCallId=id, delta=text)
        self.say("TOOL_CALL_END", toolCallId=id)

    def emitted(self, id: str, data: object) -> None:
        self.say("CUSTOM", name="emitted", value={"toolCallId": id, "data": data})

    def output(self, id: str, status: str, output: str | list[Json]) -> None:
        if id in self.submission.outputs:
            return  # The client has its own message for this call, and must not have two.
        content = output if isinstance(output, str) else _json({"ok": True, "data": output})
        message_id, fields = _output_id(id), {"role": "tool", "toolCallId": id, "content": content}
        if self._messages.get(message_id, {}).get("content") != content:
            self._messages[message_id] = {"id": message_id, **fields}
            self.say("TOOL_CALL_RESULT", messageId=message_id, **fields)

    def finish(self, summary: Json, asked: dict[str, Approval]) -> None:
        outcome: Json = {"type": "cancelled" if summary["status"] == "cancelled" else "success"}
        if asked:
            interrupts = [self._interrupt(id, approval) for id, approval in asked.items()]
            outcome = {"type": "interrupt", "interrupts": interrupts}
        self.say("RUN_FINISHED", **self._ids, result=summary, outcome=outcome)

    def _interrupt(self, call_id: str, approval: Approval) -> Json:
        fields: Json = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
        if self._takes_edits:
            # This field tells the client that it may offer editing. In AG-UI it replaces all the
            # arguments, while an `Edit` keeps those that it omits, so we ask for them all.
            fields["editedArgs"] = {"type": "object", "required": list(approval.arguments)}
        expiry = {"expiresAt": approval.expires_at.isoformat()} if approval.expires_at else {}
        return {
            "id": approval.id,
            "reason": "tool_call",
            "toolCallId": call_id,
            "responseSchema": {"type": "object", "properties": fields, "required": ["approved"]},
            **expiry,
        }

    def fail(self, problem: Problem) -> None:
        self.say("RUN_ERROR", message=str(problem), code=problem.code)


def _translated(given: object) -> Json:
    part = _Part.model_validate(given)
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    source = _Source.model_validate(part.source)
    filename = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    return attachment(source.mimeType, f"data:{source.mimeType};base64,{source.value}", filename)


def _decision(entry: _Resume) -> Decision:
    if entry.status == "cancelled":
        return False
    answer = _Answer.model_validate(entry.payload)
    if not answer.approved:
        return answer.reason or False
    return True if answer.editedArgs is None else Edit(answer.editedArgs)


def _output_id(call_id: str) -> str:
    return f"{call_id}-output"


def _text_id(round_id: str, kind: str) -> str:
    return round_id if kind == "text" else f"{round_id}-{kind}"


def _calls_in(messages: list[Json]) -> set[str]:
    return {call["id"] for each in messages for call in each.get("toolCalls") or ()}


def _json(value: object) -> str:
    return to_json(value, inf_nan_mode="null").decode()
