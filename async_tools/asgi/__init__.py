"""A `Runner` as an ASGI app, to run alone or to mount. Needs the `serve` extra."""

from .._types.extras import needs_extra

with needs_extra("serve"):
    from ._app import create_app
    from ._page import Page

__all__ = ["Page", "create_app"]
