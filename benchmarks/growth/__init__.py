"""How cost grows with size. Each module's `measure(model, quick)` returns `Findings`."""

MEASURES = ("size", "rounds", "conversations", "memory", "imports")

Findings = dict[str, float]
"""Each figure, under the words that its row of the table has."""
