"""A tokenizer.json: its hash, and the tokens that it makes of a text."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from groksweep.trainables.errors import InputError

MAX_BYTES = 100_000_000

_BATCH_CHARACTERS = 1 << 18


class Tokenizer:
    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            if file.exists() and (not file.is_file() or file.stat().st_size > MAX_BYTES):
                raise ValueError(f"it is not a file of at most {MAX_BYTES:,} bytes")
            content = json.loads(file.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise self._unusable(error) from None
        # Not sorted: the library reads some sections in their order.
        self._json = json.dumps(content)
        self.hash = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def load(self) -> int:
        """Get ready to encode, and return the size of the vocabulary."""
        import tokenizers

        try:
            self._encoder = tokenizers.Tokenizer.from_str(self._json)
            vocabulary: int = max(self._encoder.get_vocab().values()) + 1
        except Exception as error:  # the library raises nothing narrower
            raise self._unusable(error) from None
        self._encoder.no_truncation()
        self._encoder.no_padding()
        return vocabulary

    def encode(self, pieces: Iterable[str]) -> Iterator[list[int]]:
        """Tokenize each piece by itself, and add no special tokens."""
        for batch in _batches(pieces):
            try:
                encoded = self._encoder.encode_batch_fast(batch, add_special_tokens=False)
            except Exception as error:
                raise self._unusable(error) from None
            yield list(chain.from_iterable(piece.ids for piece in encoded))

    def _unusable(self, error: Exception) -> InputError:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        return InputError(
            f"Cannot use the tokenizer {self._file}: {cause}. Put a Hugging Face tokenizer.json "
            "into the folder of --set data=PATH, or name one with --set tokenizer=PATH."
        )


def _batches(pieces: Iterable[str]) -> Iterator[list[str]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece)
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch
