"""The four ways to declare a tool."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from .._types.json import Json
from .tool import Check, Kind, Scope, as_function, declare

F = TypeVar("F", bound=Callable[..., Any])


class ClientOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    parameters: Json | None
    strict: bool
    timeout: float | None
    authorize: Check | None
    final: bool
    max_output_bytes: int | None
    truncate: bool
    deferred: bool
    namespace: str | tuple[str, str] | None
    format: Literal["text"] | Mapping[str, str] | None
    callers: Collection[Literal["direct", "programmatic"]] | None


class _Options(ClientOptions, total=False):
    max_concurrency: int | None


class ReadOptions(_Options, total=False):
    shared: bool | Scope


class BatchOptions(ReadOptions, total=False):
    max_batch: int | None


class WriteOptions(_Options, total=False):
    approval: bool | Check
    key: str | None
    idempotent: bool
    pause: bool


@overload
def read_tool(function: F, /, **options: Unpack[ReadOptions]) -> F: ...
@overload
def read_tool(**options: Unpack[ReadOptions]) -> Callable[[F], F]: ...
def read_tool(function: Any = None, /, **options: Any) -> Any:
    """Declare a tool that changes nothing and is safe to run twice.

    A read runs beside other reads, as soon as the model has written its arguments, and nobody is
    asked to approve it. So anything with an effect must be a `write_tool`.

    Use this bare, with options, or as a call: `read_tool(shop.find, name="find")`. The function's
    signature becomes the tool's JSON Schema, and its docstring the descriptions. A parameter that
    is annotated with `Context` is hidden from the model. The model gets the function's value as
    JSON. Raise `ToolError` to tell it of a failure, or `Abort` to end the run.

    Args:
        function: An async function, or a sync one, which runs in a worker thread. A method, a
            callable object or a `functools.partial` will do too.
        name: What the model calls it: 1 to 64 letters, digits, `_` or `-`. The default is the
            function's name.
        description: What the model reads about it. The default is the docstring.
        parameters: A JSON Schema to use in place of the signature. The arguments arrive as
            keywords.
        strict: False allows the types that the API's strict mode cannot express, such as `dict`,
            `Any` and tuples. The default is True.
        timeout: The seconds that one call, or one batch, may take. The default is `Limits.timeout`.
        max_concurrency: The most calls that run at once, over all the runs of one executor. By
            default the tool has no limit of its own.
        authorize: A function `(ctx, arguments)`, sync or async, that gets the validated arguments.
            Only True permits the call. Otherwise it is `forbidden`, and a string is the reason that
            the model is given. An exception refuses it too, and so does taking longer than the
            tool's timeout. By default every call is permitted.
        max_output_bytes: The largest output that the model is sent. The default is
            `Limits.max_output_bytes`.
        truncate: If True, an output past that limit is `ok` and not an error. Its `data` is the
            beginning and the end as text, and a `note` says how much is missing. The default is
            False.
        final: If True, a call that succeeds ends the run once its round is over, with no further
            request, and its value is `Result.output`. If the call fails, the model reads why and
            goes on. The default is False.
        shared: Lets one query serve the calls of many runs of an executor, in one process, and runs
            equal calls once. True shares among runs whose `deps` is the same object. A plain
            function `(ctx)` gives the scope to share in, such as a tenant, and the tool gets that
            as `ctx.deps`. Everyone in a scope gets the same value for the same arguments, so the
            tool cannot see who asks: the rest of its `Context` raises. The default is False.
        deferred: If True, the model loads the tool's schema only when it needs it. The hosted tool
            `tool_search` is added to a request that lacks it. The default is False.
        namespace: A name, or `(name, description)`, that groups tools. With `deferred`, the model
            at first sees only the group's description, which is the first that a member gives.
            Tools' names must be unique across namespaces, and a call that names another namespace
            is `unknown_tool`.
        format: Makes it a custom tool, for which the model writes plain text and not JSON. Give
            `"text"`, or a dict with the `type` `"grammar"`, a `syntax` of `"lark"` or `"regex"`,
            and a `definition`. The function takes one `str` parameter, and callbacks, events and
            the journal see the text as that argument. A regex is checked here too, but a Lark
            grammar only by the server.
        callers: Who may call it: a list of `"direct"` for the model, `"programmatic"` for a program
            that the model writes, or both. Any other call is `forbidden`. The hosted tool
            `programmatic_tool_calling` is added to a request that needs it, and a program gets the
            same output as the model. On Chat Completions this restricts nothing, so use `authorize`
            for what must hold on every wire.

    Returns:
        The tool, to give to an `Executor`. It can still be called as the function that it was.

    Raises:
        TypeError: If an option is unknown, or a parameter's type cannot come from the model. The
            message names the tool, the parameter and the fix.
        ValueError: If an option's value is not allowed.
    """
    return _decorate("read", ReadOptions, options, function)


@overload
def batch_tool(function: F, /, **options: Unpack[BatchOptions]) -> F: ...
@overload
def batch_tool(**options: Unpack[BatchOptions]) -> Callable[[F], F]: ...
def batch_tool(function: Any = None, /, **options: Any) -> Any:
    """Declare a read whose calls can be answered by one query.

    Each parameter is a list with one element for each call, and the model sees only the element's
    type: `sku: list[str]` is offered as `sku: str`. Constraints and defaults go on the element. The
    function runs once for all the calls that arrive together, and returns a list with one value or
    `ToolError` for each, in order. An exception, or a list of another length, fails all the calls
    of the batch.

    Args:
        function: An async or sync function with at least one such parameter.
        max_batch: The most calls in one batch. By default there is no limit.
        **options: `name`, `description`, `parameters`, `strict`, `timeout`, `max_concurrency`,
            `authorize`, `max_output_bytes`, `truncate`, `final`, `shared`, `deferred`, `namespace`,
            `format` and `callers`, as for `read_tool`. A batch has one timeout and counts once
            against `max_concurrency`.

    Returns:
        The tool, to give to an `Executor`. It can still be called as the function that it was.

    Raises:
        TypeError: If an option is unknown, or a parameter is not a list of what the model can
            write.
        ValueError: If an option's value is not allowed.
    """
    return _decorate("batch", BatchOptions, options, function)


@overload
def write_tool(function: F, /, **options: Unpack[WriteOptions]) -> F: ...
@overload
def write_tool(**options: Unpack[WriteOptions]) -> Callable[[F], F]: ...
def write_tool(function: Any = None, /, **options: Any) -> Any:
    """Declare a tool that changes something, and so runs only with a yes.

    A write starts once the model's response is complete and the calls before it have ended, and the
    calls after it wait for it. It passes `authorize`, then approval, and then `authorize` again
    just before it starts. The yes comes from the run's `approve` callback, or through a journal,
    which pauses the run until `Runner.resume`. With neither, the call is `approval_required` and
    does not run. A write that has started is not cancelled with its run.

    Raise `ToolError` only if nothing has changed: the model is told that the write failed, and may
    ask for it again. Any other exception, a timeout or a crash makes the call `outcome_unknown`,
    and a repeat of it in the same run or chat is `skipped`. A write that returns is always `ok`,
    even if its value cannot be sent. Return `Later` to give the value afterwards.

    Args:
        function: An async function, or a sync one, which runs in a worker thread.
        approval: Whether a call needs a yes. The default is True. It may be a function
            `(ctx, arguments)`, sync or async, which waives approval by returning False.
        key: The name of the argument that says what is changed, such as `"order_id"`. Neighbouring
            writes run together if their `key` is the same argument and its values differ. A write
            is `skipped` if an earlier one in the response with the same value did not succeed, or
            if one with the same value still waits. An approver's `Edit` cannot change it.
        idempotent: True is your promise that running the function again with the same
            `ctx.idempotency_key` has no second effect. Keep it by storing the key in the same
            transaction as the effect, or by handing it to an API that honours it. Nothing checks
            this. A write that a crash cut off then runs again on resume, and `Runner.retry` may
            repeat one of unknown outcome. With the default, False, a write starts at most once.
        pause: False lets a journalled run go on while the write waits for approval. **The write
            still waits for a yes**; only `approval=False` waives that. The model is told
            `awaiting_approval`, the run ends with the request in `Result.pending`, and the
            `Runner.resume` that brings the yes runs the write. With an `approve` callback or no
            journal, this has no effect. The default is True.
        **options: `name`, `description`, `parameters`, `strict`, `timeout`, `max_concurrency`,
            `authorize`, `max_output_bytes`, `truncate`, `final`, `deferred`, `namespace`, `format`
            and `callers`, as for `read_tool`.

    Returns:
        The tool, to give to an `Executor`. It can still be called as the function that it was, and
        such a call asks nobody.

    Raises:
        TypeError: If an option is unknown, or a parameter's type cannot come from the model.
        ValueError: If an option's value is not allowed, or `key` is not one of the arguments.
    """
    return _decorate("write", WriteOptions, options, function)


@overload
def client_tool(function: F, /, **options: Unpack[ClientOptions]) -> F: ...
@overload
def client_tool(**options: Unpack[ClientOptions]) -> Callable[[F], F]: ...
def client_tool(function: Any = None, /, **options: Any) -> Any:
    """Declare a tool that the run's owner answers, from a browser or by hand.

    A call is validated and authorised as a read is. Once the calls before it have ended, a
    journalled run pauses with a `Pending` of the kind `client`, until `Runner.answer` gives the
    value. A run with an `answer` callback asks that instead. With neither, the call is
    `unavailable`.

    Args:
        function: Gives the tool its parameters and description, and its return annotation validates
            the answer. Its body never runs. A docstring is body enough, but type checkers also want
            `raise NotImplementedError`.
        timeout: The seconds that a call may wait for its answer, after which it is `timeout`. The
            default is the journal's `approval_timeout`.
        **options: `name`, `description`, `parameters`, `strict`, `authorize`, `max_output_bytes`,
            `truncate`, `final`, `deferred`, `namespace`, `format` and `callers`, as for
            `read_tool`.

    Returns:
        The tool, to give to an `Executor`.

    Raises:
        TypeError: If an option is unknown, or a parameter's type cannot come from the model.
        ValueError: If an option's value is not allowed.
    """
    return _decorate("client", ClientOptions, options, function)


def _decorate(kind: Kind, allowed: type, options: Json, function: Any) -> Any:
    if unknown := options.keys() - allowed.__annotations__.keys():
        known = ", ".join(allowed.__annotations__)
        raise TypeError(f"{kind}_tool has no option {min(unknown)!r}; it has {known}")
    if function is None:
        return partial(_decorate, kind, allowed, options)
    return as_function(declare(kind, function, **options))
