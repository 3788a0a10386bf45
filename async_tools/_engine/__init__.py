"""Answer one response: check, plan, gate, perform."""
