"""Add the fragments of a Chat stream up to calls, and tell when they do not add up.

By the standard, a call's first fragment has its `index`, `id` and name, and the later ones have
the `index` and a piece of the arguments. Real servers give every call the same index or the same
id, give neither, repeat the name in each fragment, or send the whole call twice. So finding the
call that a fragment belongs to takes some guessing.

Unlike Responses, Chat never repeats a call in full, so a wrong guess cannot be corrected. Mostly
it leaves arguments that are not JSON, and the call is refused. But a call whose arguments went
astray looks like a call with none, and would run with its defaults. `is_write_in_doubt` looks for
the signs of that, and the reader then lets no write of the response run.
"""

import re
from dataclasses import dataclass, field

from ..._types.json import Json
from ..decoding import StreamedArguments, meaning_of
from ..wire import Request
from .reply import SIGNATURES, arguments_text, call_item, new_call_id
from .tools import ChatTools

_TWO_OBJECTS = re.compile(r"}\s*{")


@dataclass(slots=True)
class _Call:
    position: int
    index: object
    """The server's own, which may be missing or shared."""
    id: str = ""
    name: str = ""
    signatures: Json = field(default_factory=dict)
    arguments: StreamedArguments = field(default_factory=StreamedArguments)
    closed: str | None = None
    """The text of its arguments, once their object has closed."""
    has_started: bool = False


class ChatCalls:
    """The calls of one response, so far. It reports each read as its arguments close."""

    def __init__(self, request: Request, tools: ChatTools) -> None:
        self.all: list[_Call] = []
        self.start_early_below = request.limits.max_calls
        """The position of the first call that must wait for the end of the response."""
        self._request, self._tools = request, tools
        self._by_index: dict[object, _Call] = {}
        """The latest call at each `index`, and under None the latest of all."""
        self._by_id: dict[str, _Call] = {}
        self._was_one_renamed = False

    def add(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        text, name = function.get("arguments"), function.get("name")
        call = self._by_index.get(fragment.get("index"))
        # Groq writes no arguments as `null`, but in the middle of some it is just a piece of them.
        is_null = (
            name and text == "null" and not (call and call.arguments.pieces and not call.closed)
        )
        if is_null or type(text) is not str:
            text = arguments_text(text)
        if name or call is None or fragment.get("id"):
            call = self._find_or_add(call, fragment, str(name or ""), text)
        for key in SIGNATURES:
            if fragment.get(key):
                call.signatures[key] = fragment[key]
        if not text or text == call.closed:  # Some servers end by sending the whole text again.
            return
        if call.closed == "{}" and text[0] == "{":  # Others begin with `{}` for "none yet".
            call.arguments, call.closed = StreamedArguments(), None
        call.arguments.pieces.append(text)
        if self._request.on_piece and (text != "{}" or len(call.arguments.pieces) > 1):
            self._request.on_piece(call, call.name, text)
        if "}" in text and call.closed is None:
            call.closed = call.arguments.text_if_closed()
            if call.closed and call.position < self.start_early_below and not call.has_started:
                self._start_early(call, call.closed)

    def as_tool_calls(self) -> list[Json]:
        """The calls as the message of a completion holds them."""
        functions = [{"name": call.name, "arguments": call.arguments.text()} for call in self.all]
        pairs = zip(self.all, functions, strict=True)
        return [{**call.signatures, "id": call.id, "function": each} for call, each in pairs]

    def is_write_in_doubt(self, *, may_be_cut_off: bool) -> bool:
        """Whether there is a write, and a sign that a fragment reached the wrong call or none."""
        if not any(call.name in self._request.writes for call in self.all):
            return False
        texts = [(call, arguments_text(call.arguments.text().strip())) for call in self.all]
        filled = {_identity(call) for call, text in texts if text not in ("", "{}")}
        for call, text in texts:
            # These are arguments that found no call, and the arguments of two calls in one.
            if not call.name or (_TWO_OBJECTS.search(text) and meaning_of(text) is None):
                return True
            if call.name in self._request.writes and self._tools.has_parameters(call.name):
                # Some servers write no arguments as no text, so a lone call like that is believed.
                if not text and (len(self.all) > 1 or may_be_cut_off):
                    return True
                if text == "{}" and _identity(call) in filled:
                    return True
        return self._was_one_renamed

    def _find_or_add(self, call: _Call | None, fragment: Json, name: str, text: str) -> _Call:
        """The call that a fragment belongs to, given the latest one at its index."""
        given_id = str(fragment.get("id") or "")
        if not name:
            # An id that we know outranks the index. Some servers invent one for each fragment.
            if not call or given_id != call.id:
                call = self._by_id.get(given_id, call)
        elif call and call.name and not self._continues(call, fragment, name, text):
            call = None
        if call is None:
            call = _Call(len(self.all), fragment.get("index"))
            self.all.append(call)
            self._by_index[call.index] = self._by_index[None] = call
        call.name = call.name or name
        is_repeat = False
        if given_id and not call.id:
            call.id = given_id
            is_repeat = self._by_id.setdefault(given_id, call) is not call
        # A repeat may be dropped later, and a call with no name yet may prove to be a write.
        if is_repeat or not call.name or call.name in self._request.writes:
            self.start_early_below = min(self.start_early_below, call.position)
        return call

    def _continues(self, call: _Call, fragment: Json, name: str, text: str) -> bool:
        """Whether a fragment with a name goes on with this call. If so, it may extend the name."""
        given_id = str(fragment.get("id") or "")
        # A server that gave this call both an id and an index would give the next one its own id.
        is_same = call.id in self._by_id and given_id in ("", call.id) and "index" in fragment
        if is_same and name != call.name:
            if call.arguments.pieces:
                self._was_one_renamed = True
                return False
            call.name += name
            return True
        if given_id or is_same:
            return given_id in ("", call.id) and name == call.name
        # With no id to go by, a second object of arguments begins a second call.
        return name == call.name and not (call.closed and text[:1] == "{")

    def _start_early(self, call: _Call, arguments: str) -> None:
        if len(arguments) <= self._request.limits.max_argument_bytes:
            call.id, call.has_started = call.id or new_call_id(), True
            item = call_item(call.id, call.name, arguments, self._tools)
            self._request.on_call(call.position, item)


def _identity(call: _Call) -> tuple[str, object]:
    """Two calls with the same identity may be one call that was sent twice."""
    return call.name, call.id or call.index
