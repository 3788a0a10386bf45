"""Run tools on Temporal workers, as standalone activities."""

from ._remote import remote
from ._worker import worker

__all__ = ["remote", "worker"]
