from tests.core.conftest import anyio_backend, on_virtual_clock

__all__ = ["anyio_backend", "on_virtual_clock"]
