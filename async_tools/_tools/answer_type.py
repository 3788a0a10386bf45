"""A typed final answer: the format that asks for it, and the check that it came."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from .._base.json import Json
from .._base.records import Result
from .strict import NotStrict, strict_schema
from .tidy import Tidier
from .validators import ToolSchema, describe


class AnswerType:
    def __init__(self, kind: type) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
        self._schema = self._adapter.json_schema(schema_generator=ToolSchema)
        self._tidier = Tidier(self._schema, closed=True)
        name = re.sub(r"[^a-zA-Z0-9_-]", "_", kind.__name__)[:64]
        try:
            schema = strict_schema(self._schema)
        except NotStrict as error:
            fix = "use a model whose fields all have precise types"
            raise TypeError(
                f"output {name}: {error}, which strict mode cannot express; {fix}"
            ) from None
        self.format: Json = {"type": "json_schema", "name": name, "schema": schema, "strict": True}

    def read(self, result: Result[Any]) -> None:
        if result.status not in ("completed", "round_limit"):
            return
        try:
            tidied = self._tidier.tidy(from_json(result.text, allow_inf_nan=False), self._schema)
            result.output = self._adapter.validate_json(to_json(tidied))
        except ValidationError as error:
            result.status, result.reason = "invalid_output", describe(error)
        except Exception as error:  # not JSON, not tidy, or refused by the type's own code
            result.status, result.reason = "invalid_output", f"the answer does not fit: {error}"


answer_type: Callable[[type], AnswerType] = lru_cache(maxsize=128)(AnswerType)
