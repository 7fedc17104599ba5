"""Find the files of the training and the validation text in a folder, by their names."""

import re
from pathlib import Path

from trainables.errors import InputError

LOCAL_OPTION = (
    "With --set data=PATH, name a folder that holds train.txt and valid.txt (plain, .gz, .xz or "
    "the hub's Parquet files)."
)
SPLITS = {
    "training": ("train", "training"),
    "validation": ("valid", "validation", "val", "dev"),
}

_COMPRESSED = ("gz", "xz", "bz2")
_FORMATS = ("txt", "text", "tokens", "raw", "parquet")
_SHARD = re.compile(r"-(\d+)-of-(\d+)[^.]*")
_LISTED = 8


def find_copies(folder: Path, split: str) -> list[list[Path]]:
    """Return each copy of a split that the folder holds: one file, or its shards in order."""
    entries = _entries(folder)
    copies: dict[str, list[Path]] = {}
    for file in entries:
        if _belongs_to(file, split):
            copies.setdefault(_SHARD.sub("-*", file.name), []).append(file)
    if not copies:
        raise InputError(f"{folder} has no {split} text. {_instead(entries, split)} {LOCAL_OPTION}")
    for shards in copies.values():
        _require_all(shards)
    return list(copies.values())


def _entries(folder: Path) -> list[Path]:
    try:
        # Hidden files include the ._train.txt that macOS leaves beside train.txt.
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except NotADirectoryError:
        raise InputError(f"The data {folder} is a file, not a folder. {LOCAL_OPTION}") from None
    except OSError as error:
        raise InputError(
            f"Cannot read the data folder {folder}: {error.strerror}. {LOCAL_OPTION}"
        ) from None


def _belongs_to(file: Path, split: str) -> bool:
    *words, last = re.split(r"[\W_]+", file.name.lower())
    if last in _COMPRESSED and words:
        last = words.pop()
    is_named = last in SPLITS[split] or (
        last in _FORMATS and not {*words}.isdisjoint(SPLITS[split])
    )
    return is_named and not file.is_dir()


def _require_all(shards: list[Path]) -> None:
    numbered = [match for shard in shards if (match := _SHARD.search(shard.name))]
    if numbered and {int(match[2]) for match in numbered} != {len(shards)}:
        raise InputError(
            f"{shards[0]} is one of {int(numbered[0][2])} shards, and its folder has "
            f"{len(shards)}. The folder of --set data=PATH needs exactly one whole set."
        )


def _instead(entries: list[Path], split: str) -> str:
    """Say what the folder does hold."""
    for inner in (entry for entry in entries if entry.is_dir()):
        if any(_belongs_to(file, split) for file in inner.glob("[!.]*")):
            return f"Did you mean {inner}?"
    names = [entry.name for entry in entries[:_LISTED]] + ["…"] * (len(entries) > _LISTED)
    return f"It holds: {', '.join(names)}." if names else "It is empty."
