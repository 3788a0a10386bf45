"""A sample shop: tools, a scripted model and scenes. The Python names here are internal."""
