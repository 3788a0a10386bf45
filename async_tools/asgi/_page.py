"""The page's files, and what it is told of the application."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ._public import json_response

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True, kw_only=True)
class Page:
    """What the chat page says of the application. Anyone can read it, signed in or not.

    Args:
        title: The page's heading.
        notice: A line of text to show with it.
        examples: Questions to offer, as `(label, question)` pairs.

    Raises:
        TypeError: If one of these is not text, or an example is not such a pair.
    """

    title: str = "Assistant"
    notice: str = ""
    examples: Sequence[tuple[str, str]] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.title, str) and isinstance(self.notice, str)):
            raise TypeError("a Page's title and notice are strings")
        object.__setattr__(self, "examples", tuple(self.examples))
        for example in self.examples:
            match example:
                case (str(), str()):
                    pass
                case _:
                    raise TypeError(f"an example is a (label, question) pair, not {example!r}")


def page_routes(page: Page | bool) -> list[Route]:
    if not isinstance(page, Page | bool):
        raise TypeError(f"page must be True, False or a Page, not {type(page).__name__}")
    if not page:
        return []
    said = Page() if page is True else page
    served = (path for path in _STATIC.rglob("*") if path.suffix in _TYPES)
    files = {path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in served}

    async def file(request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if name not in files:
            raise HTTPException(404)
        return Response(files[name], headers=_HEADERS, media_type=_TYPES[Path(name).suffix])

    async def about(request: Request) -> Response:
        return json_response(asdict(said))

    return [Route("/", file), Route("/static/{name:path}", file), Route("/about", about)]
