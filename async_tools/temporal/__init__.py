"""Run tools on Temporal workers, as standalone activities.

`remote` (`_remote.py`) gives the executor a stand-in for a tool. The executor still validates,
authorises, asks for approval and orders the calls; only the tool's function runs elsewhere. One
call, or one batch, travels as one activity (`_payloads.py`) to a `worker` (`_worker.py`).

A network adds failures after which nobody knows whether a call ran, and one rule settles them all.
A write is `unavailable` only when it is certain that nothing changed, and otherwise it is
`outcome_unknown`. Temporal may retry reads and idempotent writes, and never any other write.
`_refusals.py` finds out when the server's refusal gives that certainty.
"""

from ._remote import remote
from ._worker import worker

__all__ = ["remote", "worker"]
