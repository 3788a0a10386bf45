"""Validates a call's arguments against the function's annotations, with pydantic.

The parameters become the fields of one `TypedDict`, which gives both the schema and the validator.
`Validator` is what a run needs of it, and `schema_validator.py` has the other implementation.
"""

from collections.abc import Callable, Collection
from typing import Any, NoReturn, Protocol

from pydantic import PydanticInvalidForJsonSchema, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json
from typing_extensions import TypedDict

from .._types.json import Json, clip
from .tidy import Invalid, Tidier

_MAX_PROBLEMS = 5


class Validator(Protocol):
    schema: Json
    names: Collection[str]

    def validate(self, arguments: Json) -> Json:
        """The tool's keywords, which share nothing with `arguments`. Raises `Invalid`."""

    def normalise(self, name: str, arguments: Json) -> Any:
        """One argument as the tool would see it, though the others may be wrong."""


class ToolSchema(GenerateJsonSchema):
    """Pydantic's schema generator, adjusted for a schema that a model reads."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # Titles repeat the names, and cost tokens in every request.

    def generator_schema(self, schema: Any) -> NoReturn:
        raise PydanticInvalidForJsonSchema("An Iterable can be read only once, unlike a list")


class TypeValidator:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.names: Collection[str] = fields.keys()
        self._fields = fields
        try:
            adapter, self.schema = _adapt(fields)
        except PydanticUserError:
            raise _error_naming_the_parameter(fields) from None
        self._validate_json: Callable[[bytes], Json] = adapter.validator.validate_json
        self._tidier = Tidier(self.schema, closed=True)
        self._single_field_validators: dict[str, TypeValidator] = {}

    def validate(self, arguments: Json) -> Json:
        try:
            # JSON mode, so that even strict types take dates and tuples as JSON spells them.
            return self._validate_json(to_json(self._tidier.tidy(arguments, self.schema)))
        except ValidationError as error:
            raise Invalid(describe(error)) from None

    def normalise(self, name: str, arguments: Json) -> Any:
        if name not in self._single_field_validators:
            self._single_field_validators[name] = TypeValidator({name: self._fields[name]})
        alone = self._single_field_validators[name]
        spellings = alone.schema["properties"].keys() & arguments.keys()  # It may have an alias.
        return alone.validate({each: arguments[each] for each in spellings})[name]


def describe(error: ValidationError) -> str:
    """The first few problems, each with its field, in words that a model can act on."""
    problems = error.errors(include_url=False, include_context=False, include_input=False)
    return "; ".join(
        str(Invalid(clip(problem["msg"], 300), *problem["loc"]))
        for problem in problems[:_MAX_PROBLEMS]
    )


def _adapt(fields: dict[str, Any]) -> tuple[TypeAdapter[Json], Json]:
    adapter: TypeAdapter[Json] = TypeAdapter(TypedDict("Arguments", fields))  # type: ignore[operator]
    schema = adapter.json_schema(schema_generator=ToolSchema)
    schema.pop("title", None)
    return adapter, {**schema, "additionalProperties": False}


def _error_naming_the_parameter(fields: dict[str, Any]) -> TypeError:
    for name, hint in fields.items():
        try:
            _adapt({name: hint})
        except PydanticUserError as error:
            return TypeError(
                f"parameter {name!r} cannot come from the model ({error.message.split('. ')[0]}); "
                "use a plain type or a pydantic model, or pass the object in `deps`"
            )
    return TypeError("the parameters have no JSON Schema")
