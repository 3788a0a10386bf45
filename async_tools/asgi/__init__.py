"""A `Runner` as an ASGI app, to run alone or to mount. Needs the `serve` extra."""

from .._base.extras import needs_extra

with needs_extra("serve"):
    from ._app import create_app

__all__ = ["create_app"]
