"""Counts and lists for sentences. The command line uses them too, so nothing heavy is imported."""

from collections.abc import Iterable

NAMED = 12  # items that a sentence lists before it only counts


def listing(items: Iterable[object], total: int | None = None) -> str:
    """Join the first few `items` for a sentence, and count the others out of `total`."""
    names = [str(item) for item in items]
    shown = names[:NAMED]
    hidden = (total or len(names)) - len(shown)
    return ", ".join(shown) + (f" and {hidden} more" if hidden else "")


def count(n: int, noun: str) -> str:
    """Write "1 run" or "2 runs"."""
    return f"{n} {noun}" if n == 1 else f"{n:,} {noun}s"


def names_in(text: str) -> list[str]:
    """Split an option such as `a, b`."""
    return [name.strip() for name in text.split(",") if name.strip()]
