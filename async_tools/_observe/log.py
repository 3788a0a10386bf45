"""A run's log: through the application's structlog, or else the standard logger `async_tools`."""

import logging
import sys
from contextlib import suppress
from typing import Any

from .._types.mask import mask_json, mask_output, printable
from .._types.records import Call
from .observer import Observer

_standard = logging.getLogger("async_tools")
_USUAL = ("ok", "awaiting_approval", "answer_later")


class Log(Observer):
    def __init__(self, run_id: str) -> None:
        self._run_id = printable(run_id)
        # Importing structlog is slow, and an application that has not done so has not set it up.
        structlog = sys.modules.get("structlog")
        self._structlog = structlog if structlog and structlog.is_configured() else None
        self._level = sys.maxsize
        if self._structlog:
            with suppress(Exception):
                self._logger = self._structlog.get_logger("async_tools").bind()
                self._level = _level_of(self._logger)
        elif _standard.hasHandlers():  # with no handler at all, logging would print to stderr
            self._level = _standard.getEffectiveLevel()

    def as_observer(self) -> Observer | None:
        return self if self._level < sys.maxsize else None

    def tool_started(self, calls: list[Call]) -> None:
        """Label what the tool itself logs."""
        if self._structlog:
            label = self._label(calls[0])
            if len(calls) > 1:
                del label["call_id"]
            self._structlog.contextvars.bind_contextvars(**label)

    def call_ended(self, call: Call, error: BaseException | None) -> None:
        level = (
            logging.ERROR if error else logging.INFO if call.status in _USUAL else logging.WARNING
        )
        if level < self._level:
            return
        label = self._label(call)
        self._emit(
            level, "tool_call", error, **label, duration_ms=call.duration_ms, status=call.status
        )
        if self._level <= logging.DEBUG:
            data = {"arguments": mask_json(call.arguments), "result": mask_output(call.output)}
            self._emit(logging.DEBUG, "tool_call_data", None, **label, **data)

    def excess_refused(self, calls: list[Call]) -> None:
        if self._level <= logging.WARNING:
            fields = {"duration_ms": 0.0, "status": calls[0].status, "count": len(calls)}
            self._emit(logging.WARNING, "tool_call", None, **self._label(calls[0]), **fields)

    def round_discarded(self, round: int, reason: str) -> None:
        self.warning("round_discarded", run_id=self._run_id, round=round, reason=reason)

    def failure(self, event: str, error: BaseException) -> None:
        if self._level <= logging.ERROR:
            with suppress(Exception):  # there is nowhere left to report it
                self._emit(logging.ERROR, event, error, run_id=self._run_id)

    def warning(self, event: str, **fields: Any) -> None:
        if self._level <= logging.WARNING:
            with suppress(Exception):
                self._emit(logging.WARNING, event, None, **fields)

    def _label(self, call: Call) -> dict[str, Any]:
        call_id, tool = printable(str(call.call_id)), printable(call.name)
        return {"run_id": self._run_id, "round": call.round, "call_id": call_id, "tool": tool}

    def _emit(self, level: int, event: str, error: BaseException | None, **fields: Any) -> None:
        if self._structlog:
            method = getattr(self._logger, logging.getLevelName(level).lower())
            method(event, **fields, **({"exc_info": error} if error else {}))
        else:
            text = " ".join(f"{name}={value}" for name, value in fields.items())
            _standard.log(level, "%s %s", event, text, exc_info=error, extra=fields)


def _level_of(logger: Any) -> int:
    """Masking is costly, so it is skipped unless the logger is known to want debug events."""
    if hasattr(type(logger), "get_effective_level"):
        try:
            return int(logger.get_effective_level())
        except AttributeError:  # structlog's stdlib wrapper around a logger that is not stdlib's
            pass
    return logging.INFO
