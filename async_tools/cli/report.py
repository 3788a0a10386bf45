"""What `ask` and `resume` show: the answer on stdout, progress and logs on stderr."""

import json
import os
import sys
from collections.abc import MutableMapping
from typing import Any

import structlog
from pydantic_core import to_json

from async_tools import Call, Result, events

from .._types.json import clip
from .safe_text import one_line, printable, redact, signature
from .terminal import make_console, say

_PROGRESS_LENGTH = 200


class Report:
    def __init__(self, *, as_json: bool) -> None:
        self.console = make_console(stderr=True)
        self._as_json = as_json
        self._in_mid_line = False
        self._answered = False
        self._ended_on_a_call = False

    def show_logs(self, level: str) -> None:
        structlog.configure(
            processors=[
                structlog.processors.add_log_level,
                structlog.processors.format_exc_info,
                self._show_log,
            ],
            wrapper_class=structlog.make_filtering_bound_logger(level),
        )

    def on_event(self, event: object) -> None:
        match event:
            case events.TextDelta() if not self._as_json:
                self._write(event.text)
            case events.ResponseEnded() | events.RunEnded():
                self._end_line()
            case events.RoundStarted():
                self._ended_on_a_call = False
            case events.RoundDiscarded():
                self._end_line()
                self._answered = False
                self.note(
                    one_line(redact(f"↻ That response is discarded: {event.reason}")), "yellow"
                )
            case events.CallEmitted():
                self._progress(event.name, event.data)
            case events.CallEnded(status="awaiting_approval"):
                self.note(f"… {one_line(event.name)} waits for approval", "yellow")
            case events.CallEnded(status="answer_later"):
                self.note(f"… {one_line(event.name)} will be answered later", "yellow")
            case events.CallStarted():
                self._ended_on_a_call = True
                self.note(f"→ {signature(event.name, event.arguments)}", "cyan")
            case events.CallEnded(status="approval_required"):
                self.note(
                    f"✗ {one_line(event.name)} refused: no terminal to ask, and no --yes", "red"
                )
            case events.CallEnded(output=str(output)) if event.status != "ok":
                self.note(one_line(f"✗ {event.name}: {json.loads(output)['error']}"), "red")

    def call(self, call: Call, what: str) -> None:
        self.note(f"  {signature(call.name, call.arguments)} {what}")

    def late_write(self, call: Call) -> None:
        """Its outcome stands in for the run's answer, which was given while it waited."""
        if not self._as_json:
            self._end_line()
            self._write(one_line(f"{signature(call.name, call.arguments)}: {call.output}") + "\n")
            self._ended_on_a_call = False

    def note(self, text: str, style: str = "") -> None:
        # In a pipe the answer has a stream to itself, and a line break would damage it.
        if sys.stdout.isatty():
            self._end_line()
        say(self.console, text, style)

    def result(self, result: Result[Any]) -> None:
        if self._as_json:
            self.json({**result.to_dict(), "reason": result.reason and redact(result.reason)})
        elif not self._answered or (self._ended_on_a_call and result.status == "completed"):
            self._write(result.text)  # a stored result, or a final tool's, comes with no deltas
        self._end_line()

    def json(self, value: object) -> None:
        # ASCII escapes keep the JSON valid where the output cannot hold Chinese.
        ascii_only = sys.stdout.encoding.lower() != "utf-8"
        self._write(json.dumps(value, ensure_ascii=ascii_only, indent=2) + "\n")

    def _progress(self, name: str, data: object) -> None:
        if isinstance(data, events.CallStarted):
            text = f"→ {signature(data.name, data.arguments)}"
        elif isinstance(data, events.Event):
            return  # a sub-agent's calls are shown, but not its every word
        else:
            text = data if isinstance(data, str) else to_json(data, fallback=repr).decode()
        self.note(f"  {one_line(name)}: {one_line(clip(text, _PROGRESS_LENGTH))}", "dim")

    def _write(self, text: str) -> None:
        if text:
            try:
                print(printable(text), end="", flush=True)
            except BrokenPipeError:
                # The reader has had enough, as with `| head`. Let the run end in peace.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            self._answered, self._in_mid_line = True, not text.endswith("\n")

    def _end_line(self) -> None:
        if self._in_mid_line:
            self._write("\n")

    def _show_log(self, logger: object, method: str, fields: MutableMapping[str, Any]) -> Any:
        if fields["event"] == "answer_failed" and "exception" in fields:
            # The callback is the command's own, so its traceback would tell the user nothing.
            fields["exception"] = fields["exception"].strip().rpartition(": ")[2]
        heading = f"[{fields.pop('level')}] {fields.pop('event')}"
        pairs = " ".join(f"{name}={value}" for name, value in fields.items())
        self.note(redact(f"  {heading} {pairs}"), "dim")
        raise structlog.DropEvent
