"""Tell which call a fragment of a Chat stream belongs to, and when a call can start."""

from ..._types.json import Json
from ..responses.drafts import Draft
from ..wire import Request
from .reply import SIGNATURES, arguments_text, call_item, new_call_id
from .tools import ChatTools


class _Call(Draft):
    __slots__ = ("closed", "id", "name")

    def __init__(self, place: int) -> None:
        super().__init__({}, place)
        self.id = self.name = ""
        self.closed: str | None = None
        """Its arguments, once their object has closed."""

    def is_open(self) -> bool:
        return bool(self.deltas) and self.closed is None


class ChatCalls:
    def __init__(self, request: Request, tools: ChatTools) -> None:
        self._request, self._tools = request, tools
        self._calls: list[_Call] = []
        self._at: dict[object, _Call] = {}
        """The latest call at each `index`, and under None the latest of all."""
        self._by_id: dict[str, _Call] = {}
        self._first_late = request.limits.max_calls
        """The place of the first call that may not start early."""

    def add(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        text, name = function.get("arguments"), function.get("name")
        call = self._at.get(fragment.get("index"))
        # Groq's `null` for no arguments is never in the middle of some.
        if type(text) is not str or (name and text == "null" and not (call and call.is_open())):
            text = arguments_text(text)
        if name or call is None or fragment.get("id"):
            call = self._identify(call, fragment, str(name or ""), text)
        for field in SIGNATURES:
            if field in fragment:
                call.added[field] = fragment[field] or call.added.get(field)
        if not text or text == call.closed:  # some servers end by telling the whole again
            return
        if call.closed == "{}" and text[0] == "{":  # and some begin with `{}` for "none yet"
            call.deltas, call.closed = [], ""
        call.deltas.append(text)
        if "}" in text and call.closed is None and (arguments := call.closed_arguments()):
            call.closed = arguments
            self._start(call, arguments)

    def start_no_more(self) -> None:
        self._first_late = 0

    def told(self) -> list[Json]:
        """As the message of a completion has them."""
        return [
            {**c.added, "id": c.id, "function": {"name": c.name, "arguments": "".join(c.deltas)}}
            for c in self._calls
        ]

    def _identify(self, call: _Call | None, fragment: Json, name: str, text: str) -> _Call:
        """Ollama gives every call one index, and Gemini may give no index and no id."""
        given = str(fragment.get("id") or "")
        if not name:
            own = self._by_id.get(given)
            call = call if call and (own is None or given == call.id) else own
        elif call and call.name:
            # A server that gave this call an id and an index would give the next its own.
            is_same = call.id in self._by_id and given in ("", call.id) and "index" in fragment
            if is_same and name != call.name and not call.deltas:
                call.name, is_new = call.name + name, False  # the name comes in pieces too
            elif given or is_same:
                is_new = given not in ("", call.id) or name != call.name
            else:
                is_new = name != call.name or (call.closed is not None and text[:1] == "{")
            call = None if is_new else call
        if call is None:
            self._calls.append(call := _Call(len(self._calls)))
            self._at[fragment.get("index")] = self._at[None] = call
        if given and not call.id:
            call.id = given
            if self._by_id.setdefault(given, call) is not call:  # it may prove to be a repeat
                self._first_late = min(self._first_late, call.place)
        call.name = call.name or name
        if not call.name or call.name in self._request.writes:
            self._first_late = min(self._first_late, call.place)
        return call

    def _start(self, call: _Call, arguments: str) -> None:
        request = self._request
        if call.place < self._first_late and len(arguments) <= request.limits.max_argument_bytes:
            call.id = call.id or new_call_id()
            request.on_call(call.place, call_item(call.id, call.name, arguments, self._tools))
