"""A sample shop and the `async-tools` command. The Python names here are internal."""
