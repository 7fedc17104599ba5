"""The one exception that `analysis` raises on purpose."""


class DataError(ValueError):
    """A table cannot be read or cannot answer the question. The message names the way out."""
