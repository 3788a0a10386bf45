class CommandError(Exception):
    """Ends the command with this message, on one line, and exit status 1."""
