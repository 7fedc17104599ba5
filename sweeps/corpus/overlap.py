"""Tell whether a validation text is really training text, however either is stored or wrapped."""

import heapq
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from groksweep.sweeps.corpus.text import pieces

PASSAGE = 200
"""Characters, without white space. Two texts do not share so many in a row by chance."""

_SHORTEST_PASSAGE = 64
_PASSAGES = 64
_FEWEST_LINES = 10
_LINES = 1000
_SEARCHED_AT_ONCE = 1 << 20


def is_copied(validation: Sequence[Path], training: Sequence[Path]) -> bool:
    """Say whether most of its passages, or nearly all of its lines, are taken from `training`.

    Both are sampled, so that memory is bounded. The sample depends on the text alone.
    """
    blocks = _blocks(_squeezed(validation), PASSAGE)
    passages = _sample((block for block in blocks if len(block) >= _SHORTEST_PASSAGE), _PASSAGES)
    lines = _sample(_squeezed(validation), _LINES)
    unseen, seen = set(passages), Counter[str]()

    def counted() -> Iterator[str]:
        for line in _squeezed(training):
            if line in lines:
                seen[line] += 1
            yield line

    window = ""
    for block in _blocks(counted(), _SEARCHED_AT_ONCE):
        window = window[-PASSAGE:] + block
        unseen = {passage for passage in unseen if passage not in window}

    # Independent draws from a small language share their lines too, but then the lines recur:
    # by chance, at most 1/e of them would be in the training text exactly once.
    once = sum(times == 1 for times in seen.values())
    has_its_lines = len(seen) >= max(_FEWEST_LINES, 0.9 * len(lines)) and once > len(lines) / 2
    return has_its_lines or len(unseen) < len(passages) / 2


def _squeezed(files: Sequence[Path]) -> Iterator[str]:
    return ("".join(piece.split()) for piece in pieces(files))


def _sample(texts: Iterable[str], size: int) -> set[str]:
    return set(heapq.nsmallest(size, texts, key=lambda text: zlib.crc32(text.encode())))


def _blocks(lines: Iterable[str], size: int) -> Iterator[str]:
    """Join the lines, and cut them into blocks of `size` characters and a shorter last one."""
    held, length = [], 0
    for line in lines:
        held.append(line)
        length += len(line)
        if length >= size:
            text, whole = "".join(held), length - length % size
            yield from (text[start : start + size] for start in range(0, whole, size))
            held, length = [text[whole:]], length - whole
    yield "".join(held)
