"""A user's message: text, and images or files as data. Never a URL, which someone would fetch."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, StringConstraints, TypeAdapter

from .._types.json import Json

_DATA_URL = re.compile(r"data:[\w.+-]+/[\w.+-]+(;[\w-]+=[\w.-]+){0,4};base64,[A-Za-z0-9+/]+={0,2}")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")

Content = str | list[Json]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def _data_url(url: str) -> str:
    if not _DATA_URL.fullmatch(url):
        raise ValueError("must be the data itself, as data:TYPE;base64,...")
    return url


def _image_url(url: str) -> str:
    given, _, rest = url.removeprefix("data:").partition(";")
    media_type = given.lower().replace("image/jpg", "image/jpeg")
    if media_type not in _IMAGE_TYPES:
        raise ValueError("the model takes only JPEG, PNG, GIF and WebP images")
    return f"data:{media_type};{rest}"


_Data = Annotated[Text, AfterValidator(_data_url)]


class _TextPart(BaseModel, extra="forbid", strict=True):
    type: Literal["input_text"]
    text: Text


class _ImagePart(BaseModel, extra="forbid", strict=True):
    type: Literal["input_image"]
    image_url: Annotated[_Data, AfterValidator(_image_url)]
    detail: Literal["auto", "low", "high", "original"] = "auto"


class _FilePart(BaseModel, extra="forbid", strict=True):
    type: Literal["input_file"]
    filename: Annotated[Text, Field(max_length=255)] = "file"
    file_data: _Data


_Part = Annotated[_TextPart | _ImagePart | _FilePart, Field(discriminator="type")]
_PARTS: TypeAdapter[list[Any]] = TypeAdapter(
    Annotated[list[_Part], Field(min_length=1, fail_fast=True)]
)
_TEXT: TypeAdapter[str] = TypeAdapter(Text)


def content_of(value: object) -> Content:
    """A text or parts. Items are refused: they could forge instructions, calls and outputs."""
    if not isinstance(value, list):
        return _TEXT.validate_python(value)
    if not all(isinstance(part, dict) and "type" in part for part in value):
        raise ValueError("must be a text, or parts of type input_text, input_image or input_file")
    return [part.model_dump() for part in _PARTS.validate_python(value)]


def content_from(parts: list[Json]) -> Content:
    """Takes a front end's parts, once translated. It drops the empty text beside an attachment."""
    filled = [part for part in parts if part["type"] != "input_text" or part["text"].strip()]
    is_text = len(filled) == 1 and filled[0]["type"] == "input_text"
    return content_of(filled[0]["text"] if is_text else filled)


def attachment(media_type: str, url: str, filename: object) -> Json:
    if media_type.lower().startswith("image/"):
        return {"type": "input_image", "image_url": url}
    return {"type": "input_file", "file_data": url, "filename": filename or "file"}
