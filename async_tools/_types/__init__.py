"""What every layer shares, and the logic of none: records, events, errors, limits and JSON.

Nothing here does I/O or imports another part of the library, so an integration may use all of it.
"""
