"""Next-token prediction on a text, which the driver has tokenized into the cache beforehand."""

import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from groksweep.trainables.cache import cache_folder
from groksweep.trainables.errors import InputError
from groksweep.trainables.parts.fields import Bounds, Count
from groksweep.trainables.parts.interfaces import Dataset, Examples
from groksweep.trainables.record.kinds import LANGUAGE, Kind
from groksweep.trainables.record.progress import Row
from groksweep.trainables.tasks.token_file import Counts, Tokens, is_whole, map_tokens, read_counts

GPT2_VOCABULARY = 50_257
PADDING = -1
"""The target of the places that fill up the last validation window."""
MONITORED_TOKENS = 4096

_HASH = re.compile(r"sha256:([0-9a-f]{16})")


def is_hash(source: str | None) -> bool:
    return source is not None and _HASH.fullmatch(source) is not None


@dataclass(frozen=True, kw_only=True)
class Corpus(Dataset):
    """A text, cut into windows of `context` tokens that do not overlap.

    Before a study runs, `data` and `tokenizer` are replaced by the hashes of what they name.
    """

    _kind: ClassVar[Kind] = LANGUAGE

    data: str | None = None
    """A folder with a training and a validation text. None is WikiText-2, from the hub."""
    tokenizer: str | None = None
    """A tokenizer.json. None is the one in `data`, or else GPT-2's, from the hub."""
    context: Annotated[int, Bounds(at_least=2, at_most=8192)] = 256
    train_tokens: Count | None = None
    """Train on only this many tokens from the start of the training text."""
    val_tokens: Count | None = None
    """Validate on only this many tokens from the start of the validation text."""
    top_tokens: Annotated[int, Bounds(at_least=2)] | None = None
    """Shrink the vocabulary to this: the tokens most frequent in training, and one for the rest."""

    def __post_init__(self) -> None:
        for name in ("data", "tokenizer"):
            if isinstance(source := getattr(self, name), os.PathLike):
                object.__setattr__(self, name, os.fspath(source))
        super().__post_init__()
        for name in ("train_tokens", "val_tokens"):
            if (limit := getattr(self, name)) is not None and limit <= self.context:
                raise InputError(f"{name} is {limit}, but must be above context, {self.context}.")

    @property
    def token_file(self) -> Path:
        if not self._is_prepared:
            raise InputError("The corpus is not tokenized yet. `groksweep run` does that.")
        return cache_folder() / f"{self.data}-{self.tokenizer}.tokens".replace("sha256:", "")

    @property
    def counts(self) -> Counts:
        """What is used of the tokenized corpus."""
        whole = read_counts(self.token_file)
        limits = (self.top_tokens, self.train_tokens, self.val_tokens)
        return Counts(*(min(n, limit or n) for n, limit in zip(whole, limits, strict=True)))

    @property
    def vocabulary(self) -> int:
        """Until the tokenizer is known, the least that can be said of it."""
        if self._is_prepared:
            with suppress(OSError):  # hashes may be given for tokens that the cache has lost
                return self.counts.vocabulary
        usual = GPT2_VOCABULARY if self.data is None and self.tokenizer is None else 2
        return min(usual, self.top_tokens or usual)

    @property
    def train_size(self) -> int:
        return (self.counts.train - 1) // self.context

    def data_of(self, seed: int) -> tuple[Examples, Examples]:
        """Training leaves out a last short window. Validation predicts all tokens but the first."""
        file = self.token_file
        if not is_whole(file):
            file.unlink(missing_ok=True)  # so that the next attempt fetches or builds it anew
            raise OSError(f"The tokenized corpus {file} was damaged.")
        train, val = map_tokens(file)
        train, val = train[: self.train_tokens], val[: self.val_tokens]
        if self.vocabulary < (whole := read_counts(file).vocabulary):
            ranks = _ranks(train, whole).clip(max=self.vocabulary - 1)
            train, val = ranks[train], ranks[val]
        missing = -(len(val) - 1) % self.context
        padded = self._windows(F.pad(torch.from_numpy(val), (0, missing), value=PADDING))
        return self._windows(torch.from_numpy(train)), padded._replace(
            inputs=padded.inputs.clamp(min=0)
        )

    def monitored(self, train: Examples) -> Examples:
        """Windows at even distances, the same for every seed and arm."""
        stride = max(1, train.size * self.context // MONITORED_TOKENS)
        return train.take(slice(None, None, stride))

    def _examples_in(self, tokens: int) -> int:
        return math.ceil(tokens / self.context)

    def derived(self, row: Row) -> Row:
        try:
            return {"val_perplexity": math.exp(row["val_loss"])}
        except OverflowError:
            return {"val_perplexity": math.inf}

    def cached_files(self) -> tuple[str, ...]:
        return (self.token_file.name,)

    @property
    def _is_prepared(self) -> bool:
        return is_hash(self.data) and is_hash(self.tokenizer)

    def _windows(self, tokens: Tensor) -> Examples:
        end = (len(tokens) - 1) // self.context * self.context
        return Examples(*(tokens[shift : end + shift].view(-1, self.context) for shift in (0, 1)))


def _ranks(tokens: Tokens, vocabulary: int) -> Tokens:
    """Each token's place by frequency. Among equals, the lower token comes first."""
    order = np.argsort(-np.bincount(tokens, minlength=vocabulary), kind="stable")
    return order.argsort().astype(np.int32)
