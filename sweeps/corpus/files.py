"""Find the files of the training and the validation text in a folder, by their names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from groksweep.trainables.errors import InputError

LOCAL_OPTION = (
    "With --set data=PATH, name a folder that holds train.txt and valid.txt (text, JSON Lines or "
    "Parquet, whole or in numbered parts)."
)
SPLITS = {
    "training": ("train", "training"),
    "validation": ("valid", "validation", "val", "dev"),
}

_COMPRESSED = ("gz", "xz", "bz2", "zst")
_TEXT = ("txt", "text", "tokens", "raw", "parquet")
_JSON_LINES = ("jsonl", "ndjson", "json")
_SHARD = re.compile(r"-(\d+)-of-(\d+)[^.]*")
_TOTAL = re.compile(r"\d[\W_]?of[\W_]?(\d+)")
_PART = ("part", "shard", "chunk", "of")
_LISTED = 8


@dataclass(frozen=True)
class _Name:
    file: Path
    series: str
    """What the parts of one text have in common: the name without its numbers and its format."""
    place: tuple[int | str, ...]
    doubt: int
    """Only the least doubtful files are read: train_args.json may lie beside train.txt."""


def find_copies(folder: Path, split: str) -> list[list[Path]]:
    """Return each copy of a split that the folder holds: one file, or its parts in order."""
    entries = _entries(folder)
    names = _names(entries, split)
    if not names:
        raise InputError(f"{folder} has no {split} text. {_instead(entries, split)} {LOCAL_OPTION}")
    copies = []
    for series in dict.fromkeys(name.series for name in _surest(names)):
        places: dict[tuple[int | str, ...], list[_Name]] = {}
        for name in names:
            if name.series == series:
                places.setdefault(name.place, []).append(name)
        # A part may be there twice, as train_1.txt and train_1.txt.gz.
        parts = [_surest(places[place]) for place in sorted(places)]
        for copy in range(max(map(len, parts))):
            copies.append([part[copy % len(part)].file for part in parts])
    for files in copies:
        _require_all(files)
    return copies


def is_shard(file: Path) -> bool:
    """Say whether it is named as on the hub: train-00000-of-00002.parquet."""
    return bool(_SHARD.search(file.name))


def is_json_lines(file: Path) -> bool:
    return _stem_and_format(file)[1] in _JSON_LINES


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


def _stem_and_format(file: Path) -> tuple[str, str]:
    formats, packings = "|".join(_TEXT + _JSON_LINES), "|".join(_COMPRESSED)
    stem = re.sub(rf"[\W_]+({packings})$", "", file.name.lower())
    match = re.fullmatch(rf"(.*?)[\W_]+({formats})", stem)
    return (match[1], match[2]) if match else (stem, "")


def _names(files: Iterable[Path], split: str) -> list[_Name]:
    return [name for file in files if (name := _name(file, split)) and not file.is_dir()]


def _name(file: Path, split: str) -> _Name | None:
    stem, kind = _stem_and_format(file)
    words = "|".join(SPLITS[split])
    if not (said := re.search(rf"(?<![^\W_])({words})(?![^\W\d_])", stem)):
        return None
    if kind:
        doubt = 0 if kind in _TEXT else 2 if kind == "json" else 1
    elif re.search(rf"(?<![^\W_])({words})$", stem):
        doubt = 0
    elif re.fullmatch(rf"(\.({'|'.join(_TEXT)}))?[\W_]*[0-9]+", stem[said.end() :]):
        doubt = 2  # as `split -d` names its parts, and as backups and logs are named
    else:
        return None
    doubt = max(doubt, file.suffix.lower() == ".zst")
    if shard := _SHARD.search(stem):  # ordered as text, on which the hashes of stored runs rest
        return _Name(file, _SHARD.sub("/of/", stem), (shard[0],), doubt)

    # Not the numbers of train_v2, train_10k, train (2) or wikitext-103.train.
    counted = rf"(^|{words}|(?:{'|'.join(_PART)})[-_. ]?)"
    numbers = [
        number
        for number in re.finditer(r"[0-9]+(?=of|[-_. ]|$)", stem)
        if re.search(rf"{counted}$|({words})(.*[-_. ])$", stem[: number.start()])
    ]
    for number in reversed(numbers):
        stem = f"{stem[: number.start()]}/{stem[number.end() :]}"
    return _Name(file, stem, tuple(int(number[0]) for number in numbers), doubt)


def _surest(names: list[_Name]) -> list[_Name]:
    least = min(name.doubt for name in names)
    return [name for name in names if name.doubt == least]


def _require_all(files: list[Path]) -> None:
    totals = [int(match[1]) for file in files if (match := _TOTAL.search(file.name.lower()))]
    if totals and {*totals} != {len(files)} and (len(files) > 1 or is_shard(files[0])):
        raise InputError(
            f"{files[0]} is one of {totals[0]} shards, and its folder has "
            f"{len(files)}. The folder of --set data=PATH needs exactly one whole set."
        )


def _instead(entries: list[Path], split: str) -> str:
    """Say what the folder does hold."""
    for inner in (entry for entry in entries if entry.is_dir()):
        if _names(inner.glob("[!.]*"), split):
            return f"Did you mean {inner}?"
    for file in entries:
        if file.is_file() and _name(file.with_suffix(".txt"), split):
            return f"{file.name} is not read, since {file.suffix or 'its name'} is no known format."
    names = [entry.name for entry in entries[:_LISTED]] + (["…"] if len(entries) > _LISTED else [])
    return f"It holds: {', '.join(names)}." if names else "It is empty."
