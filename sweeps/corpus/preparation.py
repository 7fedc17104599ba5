"""Tokenize a study's corpus into the cache, once, and put its hashes in the place of its paths."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from groksweep.sweeps.corpus import hub
from groksweep.sweeps.corpus.files import LOCAL_OPTION, SPLITS, find_copies, is_shard
from groksweep.sweeps.corpus.overlap import is_copied
from groksweep.sweeps.corpus.text import are_alike, pieces, text_hash
from groksweep.sweeps.corpus.tokenizer import Tokenizer
from groksweep.sweeps.terminal.output import tell
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError
from groksweep.trainables.tasks.corpus import Corpus, is_hash
from groksweep.trainables.tasks.token_file import is_whole, read_counts, write_tokens

SOURCES = ("data", "tokenizer")
"""The settings that are given as paths and stored as hashes."""

_T = TypeVar("_T")


@dataclass(frozen=True)
class _Split:
    files: list[Path]
    hash: str

    def __str__(self) -> str:
        first, last = self.files[0], self.files[-1]
        return str(first) if first == last else f"{first} to {last.name} ({len(self.files)} parts)"


def prepared(arms: Mapping[str, RunSettings]) -> dict[str, RunSettings]:
    """Return the arms ready to train. Those without a corpus are so already."""
    tokenized = cache(_tokenized)
    ready = dict(arms)
    for name, settings in arms.items():
        if task := _corpus_of(settings):
            whole = tokenized(task.data, task.tokenizer)
            ready[name] = settings.changed({key: getattr(whole, key) for key in SOURCES})
            _require_a_window(whole, task)
    return ready


def hashed_base(
    base: Mapping[str, Any], given: Mapping[str, RunSettings], ready: Mapping[str, RunSettings]
) -> dict[str, Any]:
    """Put hashes into a study's flat `base` too. A corpus that no arm reads is left out of it."""
    for name, settings in given.items():
        if (task := _corpus_of(settings)) and all(base.get(s) == getattr(task, s) for s in SOURCES):
            return {**base, **{source: ready[name].flat()[source] for source in SOURCES}}
    has_corpus = any(map(_corpus_of, given.values()))
    return {key: value for key, value in base.items() if not (has_corpus and key in SOURCES)}


def _corpus_of(settings: RunSettings) -> Corpus | None:
    task = settings.task if isinstance(settings, Settings) else None
    return task if isinstance(task, Corpus) else None


def _tokenized(data: str | None, tokenizer_path: str | None) -> Corpus:
    """A source may also be a hash, as results store it, if its tokens are in the cache."""
    splits = [] if is_hash(data) else [_split(data, name) for name in SPLITS]
    if splits and data is not None:
        _require_held_out(*splits)
    tokenizer = None if is_hash(tokenizer_path) else _tokenizer(tokenizer_path, data)
    text = hashlib.sha256(" ".join(split.hash for split in splits).encode()).hexdigest()
    corpus = Corpus(
        data=_short(text) if splits else data,
        tokenizer=_short(tokenizer.hash) if tokenizer else tokenizer_path,
    )
    if not is_whole(file := corpus.token_file):
        if not splits or tokenizer is None:
            raise InputError(
                f"The cache {file.parent} has no tokens for data={corpus.data} and "
                f"tokenizer={corpus.tokenizer}. Give paths instead of hashes. {LOCAL_OPTION}"
            )
        _build(file, splits, tokenizer)
    return corpus


def _split(data: str | None, name: str) -> _Split:
    if data is None:
        return _from_hub(partial(hub.wikitext, name), lambda f: _Split([f], text_hash([f])))
    first, *others = map(_read_once, find_copies(_path(data), name))
    for other in others:
        if other.hash != first.hash:
            raise InputError(
                f"{first.files[0]} and {other.files[0].name} could both be the {name} text, and "
                "they differ. If they are parts of it, number them alike, as in "
                f"{SPLITS[name][0]}_1.txt and {SPLITS[name][0]}_2.txt. If not, move one out of "
                "the folder of --set data=PATH."
            )
    return first


def _read_once(files: list[Path]) -> _Split:
    """Numbered files that all hold the same text are copies of it, and not its parts."""
    parts = files[:1] if not is_shard(files[0]) and are_alike(files) else files
    return _Split(parts, text_hash(parts))


def _require_held_out(training: _Split, validation: _Split) -> None:
    is_same = validation.hash == training.hash
    if is_same or is_copied(validation.files, training.files):
        raise InputError(
            f"The validation text, {validation}, is "
            f"{'the same as' if is_same else 'wholly or mostly contained in'} the training text, "
            f"{training}, so its perplexity would measure memorizing. Give --set data=PATH a "
            "folder whose validation text is held out of the training text."
        )


def _tokenizer(given: str | None, data: str | None) -> Tokenizer:
    if given is not None:
        path = _path(given)
        return Tokenizer(path / "tokenizer.json" if path.is_dir() else path)
    if data is not None and os.path.lexists(beside := _path(data) / "tokenizer.json"):
        return Tokenizer(beside)
    return _from_hub(hub.gpt2_tokenizer, Tokenizer)


def _from_hub(fetch: Callable[..., Path], read: Callable[[Path], _T]) -> _T:
    file = fetch()
    try:
        return read(file)
    except InputError:  # the hub client's copy is damaged
        return read(fetch(again=True))


def _build(file: Path, splits: list[_Split], tokenizer: Tokenizer) -> None:
    vocabulary = tokenizer.load()
    unfinished = file.with_suffix(".partial")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):
            if is_whole(file):  # another process built it while this one waited
                return
            again = " again, since the cache was damaged" if file.exists() else ""
            tell(f"Tokenizing {splits[0]} and {splits[1]}{again}, into {file}")
            try:
                with unfinished.open("w+b") as out:
                    encoded = (tokenizer.encode(pieces(split.files)) for split in splits)
                    write_tokens(out, vocabulary, *encoded)
                unfinished.replace(file)
            finally:
                unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write the tokens to {file.parent}: {error.strerror}. "
            "Choose another folder with the variable GROKSWEEP_CACHE."
        ) from None


def _require_a_window(whole: Corpus, task: Corpus) -> None:
    for name, tokens in zip(SPLITS, read_counts(whole.token_file)[1:], strict=True):
        if tokens <= task.context:
            raise InputError(
                f"The {name} text of {task.data or 'the hub'} is shorter than a context: it has "
                f"{tokens:,} tokens, and context={task.context} needs {task.context + 1:,}. Lower "
                "it with --set context=N, or name a longer text with --set data=PATH."
            )


def _path(source: str) -> Path:
    if not source:
        raise InputError(f"A path in the settings is empty. {LOCAL_OPTION}")
    return Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises for an unknown user)


def _short(digest: str) -> str:
    return f"sha256:{digest[:16]}"
