"""From folders of text, as people keep them, to one cache of tokens."""

import bz2
import gzip
import io
import json
import lzma
import os
import random
import shutil
import textwrap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.sweeps.corpus import overlap, text
from groksweep.sweeps.corpus.files import find_copies
from groksweep.sweeps.design.horizon import Epochs
from groksweep.sweeps.design.request import Options, make_request
from groksweep.sweeps.design.study import Arm
from groksweep.trainables.errors import InputError
from groksweep.trainables.tasks.token_file import map_tokens
from tests import tiny_corpus
from tests.tiny_corpus import (
    TRAIN,
    VALID,
    language_settings,
    language_study,
    parquet,
    set_options,
    token_ids,
    tokenizer_json,
    write_corpus,
)

LINES = TRAIN.splitlines(keepends=True)


def both(train, valid, encode=str.encode):
    return {train: encode(TRAIN), valid: encode(VALID)}


def records(content, lines=3):
    """JSON Lines, with several lines of the text in a record."""
    every = content.splitlines()
    texts = ["\n".join(every[start : start + lines]) for start in range(0, len(every), lines)]
    return "".join(json.dumps({"id": 1, "text": t}) + "\n" for t in [*texts, None]).encode()


def parts(pattern, numbers=range(1, 13), encode=str.encode):
    size = -(-len(LINES) // len(numbers))
    return {"valid.txt": VALID} | {
        pattern.format(number): encode("".join(LINES[place * size :][:size]))
        for place, number in enumerate(numbers)
    }


SAME_TEXT = {
    "parts": parts("train_{}.txt"),
    "parts with gaps": parts("train{}.txt", (1, 2, 10)),
    "parts by split -d": parts("train.txt.{:02}", range(3)),
    "parts with a total": parts("Part {} of 3 train.txt", (1, 2, 3)),
    "parts in two formats": parts("train-{}.txt", (1, 2))
    | {"train-2.txt": None, "train-2.jsonl": records("".join(LINES[41:]))},
    "parts, some twice, one empty": parts("train_{}.txt", (1, 2))
    | {"train_2.txt.gz": gzip.compress("".join(LINES[41:]).encode()), "train_0.txt": ""},
    "numbered copies": both("train_1.txt", "valid.txt") | {"train_2.txt": TRAIN},
    "unpadded shards": parts("train-{}-of-12.txt", sorted(map(str, range(12)))),
    "json lines": both("train.jsonl", "val.ndjson", records) | {"train_args.json": "{}"},
    "json lines, gz": both("train.json.gz", "dev.jsonl.gz", lambda t: gzip.compress(records(t))),
    "json lines, zst": both(
        "train.jsonl.zst", "val.jsonl.zst", lambda t: pyarrow.compress(records(t), "zstd", True)
    ),
    "json lines from windows": both(
        "train.jsonl",
        "valid.jsonl",
        lambda t: records(t).decode().replace("\n", "\r\n\r\n").encode("utf-16"),
    ),
    "text beside its source": both("train.txt", "valid.txt")
    | {"train.jsonl": records(VALID), "train.txt.1": VALID},
    "gz": both("train.txt.gz", "validation.txt.gz", lambda t: gzip.compress(t.encode())),
    "xz": both("train.txt.xz", "val.xz", lambda t: lzma.compress(t.encode())),
    "bz2": both("train.txt.bz2", "dev.txt.bz2", lambda t: bz2.compress(t.encode())),
    "unpacked by a browser": both("train.txt.gz", "valid.txt.gz"),
    "bom and crlf": both("Train.TXT", "VALID.txt", lambda t: "\ufeff" + t.replace("\n", "\r\n")),
    "utf-16": both("train.txt", "valid.txt", lambda t: t.encode("utf-16")),
    "no last newline": both("train", "valid", lambda t: t.removesuffix("\n \n")),
    "the archive's names": both("wiki.train.tokens", "wiki.valid.tokens"),
    "the raw archive's names": both("wiki.train.raw", "wiki.valid.raw"),
    "the hub's": both("train-00000-of-00001.parquet", "validation-00000-of-00001.parquet", parquet),
    "shards": {
        "train-00000-of-00002.parquet": parquet("".join(LINES[:30])),
        "train-00001-of-00002.parquet": parquet("".join(LINES[30:])),
        "my_val.txt": VALID,
    },
    "two copies, and clutter": both("train.txt", "valid.txt")
    | {"train.gz": gzip.compress(TRAIN.encode()), "._train.txt": "\0", "train.py": "pass"}
    | {"test.txt": "w1", "constraints.txt": "w2"},
    "a tokenizer saved anew": both("train.txt", "valid.txt")
    | {"tokenizer.json": "\ufeff" + json.dumps(json.loads(tokenizer_json()), sort_keys=True)},
}


def stored(data, **changes):
    return make_request(language_study(None), Options(set={"data": str(data), **changes})).record


@pytest.mark.parametrize("form", SAME_TEXT)
def test_the_same_text_is_the_same_study(corpus, tmp_path, form):
    other = write_corpus(tmp_path / "ein Ordner", SAME_TEXT[form])
    tokens = map_tokens(language_settings(other).task.token_file)
    assert [split.tolist() for split in tokens] == [token_ids(TRAIN), token_ids(VALID)]
    assert stored(other) == stored(corpus)


def test_another_text_or_tokenizer_is_another_run(corpus, tmp_path):
    changed = [
        {"train.txt": TRAIN + "w1", "valid.txt": VALID},
        {"train.txt": TRAIN, "valid.txt": VALID + "w1"},
        {"train.txt": VALID, "valid.txt": TRAIN},
        both("train.txt", "valid.txt") | {"tokenizer.json": tokenizer_json().replace("w1", "v1")},
    ]
    folders = [write_corpus(tmp_path / str(place), files) for place, files in enumerate(changed)]
    assert len({stored(folder).runs[0].run_id for folder in (corpus, *folders)}) == 5


def test_a_text_keeps_the_hash_that_its_stored_runs_have(corpus):
    assert stored(corpus).base["data"] == "sha256:611b1d6304d002c4"


@given(st.sets(st.integers(0, 2000), min_size=1, max_size=6), st.sampled_from(["_", "", ".part-"]))
def test_parts_are_in_the_order_of_their_numbers(tmp_path_factory, numbers, joint):
    folder = tmp_path_factory.mktemp("parts")
    files = [folder / f"c4.train{joint}{number}.txt" for number in sorted(numbers)]
    for file in files:
        file.touch()
    assert find_copies(folder, "training") == [files]


def prose(words, seed):
    return "".join(
        f"{line}\n" for line in wrapped(random.Random(seed).choices(range(999), k=words))
    )


def wrapped(words, width=40):
    return textwrap.wrap(" ".join(map(str, words)), width)


def sums(pairs):
    return "".join(f"{pair // 30}+{pair % 30}={pair // 30 + pair % 30}\n" for pair in pairs)


BOOK, OTHER = prose(3000, seed=0), prose(600, seed=1)
DRAWS = random.Random(0)


@pytest.mark.parametrize(
    ("training", "validation", "is_copied"),
    [
        (BOOK, BOOK[3333:3500], True),
        (BOOK, "\n".join(wrapped(BOOK[-2000:].split(), width=71)), True),
        (BOOK.replace("\n", " "), BOOK[:2000], True),
        (BOOK, "\n".join(DRAWS.sample(BOOK.splitlines(), 30)), True),
        (BOOK, BOOK + OTHER, True),
        (BOOK, OTHER, False),
        (BOOK, BOOK[:400] + OTHER, False),
        (sums(range(0, 900, 2)), sums(DRAWS.sample(range(0, 900, 2), 99)), True),
        (sums(range(0, 900, 2)), sums(range(1, 900, 2)), False),
        (sums(DRAWS.choices(range(900), k=3000)), sums(DRAWS.choices(range(900), k=300)), False),
        (tiny_corpus.text(9000, seed=2), VALID, False),
    ],
    ids=range(11),
)
def test_copied_validation_text_is_told_from_chance(
    tmp_path, monkeypatch, training, validation, is_copied
):
    monkeypatch.setattr(overlap, "_SEARCHED_AT_ONCE", 150)  # each passage lies across a cut
    folder = write_corpus(tmp_path / "text", {"train": training, "valid": validation})
    assert overlap.is_copied([folder / "valid"], [folder / "train"]) is is_copied


def test_no_path_is_stored(corpus):
    in_the_file = make_request(language_study(corpus), Options()).record
    by_option = stored(corpus, tokenizer=str(corpus / "tokenizer.json"))
    assert (by_option.runs, by_option.base) == (in_the_file.runs, in_the_file.base)
    assert corpus.parent.name not in json.dumps([in_the_file.as_json(), by_option.as_json()])


def test_stored_hashes_stand_in_for_a_folder_that_is_gone(corpus, cache):
    record = stored(corpus)
    shutil.rmtree(corpus)
    hashes = record.base["data"], record.base["tokenizer"]
    assert stored(hashes[0], tokenizer=hashes[1]).runs == record.runs
    shutil.rmtree(cache)
    with pytest.raises(InputError, match="Give paths instead of hashes"):
        stored(hashes[0], tokenizer=hashes[1])


def test_arms_may_each_have_their_own_corpus(corpus, tmp_path):
    other = write_corpus(tmp_path / "other", {"train.txt": VALID, "valid.txt": TRAIN})
    arms = (Arm("a", data=corpus), Arm("b", data=other))
    study = replace(language_study(tmp_path / "never read"), arms=arms, horizon=Epochs(2))
    record = make_request(study, Options()).record
    assert [run.stop.horizon for run in record.runs] == [18, 18, 6, 6]
    assert make_request(study, Options(arms=["b"])).record.base == record.base


def test_it_tokenizes_once_however_many_start_together(corpus, cache, capsys):
    long_enough_to_overlap = TRAIN * 200
    (corpus / "train.txt").write_text(long_enough_to_overlap, encoding="utf-8")
    with ThreadPoolExecutor(4) as pool:
        records = list(pool.map(stored, [corpus] * 4))
    assert all(record == stored(corpus) for record in records)
    assert capsys.readouterr().err.count("Tokenizing") == 1
    (file,) = cache.glob("*.tokens")
    assert map_tokens(file)[0].tolist() == token_ids(long_enough_to_overlap)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-4], lambda b: b[:-1] + b"\1", lambda b: b[:40]]
)
def test_a_damaged_cache_is_rebuilt_and_never_trained_on(corpus, damage):
    task = language_settings(corpus).task
    whole = task.token_file.read_bytes()
    task.token_file.write_bytes(damage(whole))
    assert language_settings(corpus).task.token_file.read_bytes() == whole

    task.token_file.write_bytes(damage(whole))
    with pytest.raises(OSError, match="damaged"):
        task.data_of(0)
    assert not task.token_file.exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.txt": None}, "has no training text. It holds: tokenizer.json, valid.txt"),
        ({"valid.txt": None, "test.txt": VALID}, "has no validation text"),
        ({"train.txt": ""}, "train.txt is empty"),
        ({"valid.txt": "\ufeff \r\n\n"}, "valid.txt is empty"),
        ({"train.txt": "w1 " * 8}, "it has 8 tokens, and context=8 needs 9"),
        ({"valid.txt": "w1"}, "The validation text of"),
        ({"train.txt": "größe".encode("latin-1")}, "not text in UTF-8"),
        ({"train.txt": bytes(100)}, "not text in UTF-8"),
        ({"train.txt": gzip.compress(TRAIN.encode())[:-30]}, "Cannot read"),
        ({"train.txt": lzma.compress(TRAIN.encode())[:40] + bytes(99)}, "Cannot read"),
        ({"train.txt": None, "train.parquet": parquet(TRAIN)[:-9]}, "Cannot read"),
        ({"train.txt": parquet(TRAIN, ("title", "body"))}, "no column 'text'"),
        ({"train.txt": "version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({"train.txt": None, "train-00000-of-00002.parquet": parquet(TRAIN)}, "one of 2 shards"),
        ({"old.train.txt": VALID}, "could both be the training text"),
        ({"train_2.txt": VALID}, "train_1.txt and train_2.txt"),
        ({"train.txt": None} | parts("train_v{}.txt", (1, 2)), "could both be"),
        ({"train.txt": None} | parts("train ({}).txt", (1, 2)), "could both be"),
        ({"train.txt": None} | parts("wikitext-{}.train.txt", (2, 103)), "could both be"),
        ({"train.txt": None} | parts("train_{}of3.txt", (1, 3)), "one of 3 shards"),
        ({"train.txt": None, "train.csv": TRAIN}, ".csv is no known format"),
        ({"train.txt": None, "train.jsonl": '{"body": "w1"}'}, "no field 'text'. Its fields: 'bo"),
        ({"train.txt": None, "train.jsonl": '{"text": "w1"}\n{"text": "w'}, "line 2 is not"),
        ({"train.txt": None, "train.json": '[{"text": "w1"}]'}, "line 1 is not"),
        ({"train.txt": None, "train.jsonl": '{"text": [1]}'}, "does not hold text"),
        ({"train.txt": None, "train.jsonl": r'{"text": "\ud83d"}'}, "ud83d"),
        ({"train.txt": pyarrow.compress(TRAIN.encode(), "zstd", True)[:-9]}, "Cannot read"),
        ({"valid.txt": TRAIN}, "the same as the training text"),
        ({"valid.txt": gzip.compress(TRAIN.encode("utf-16"))}, "the same as the training text"),
        ({"train.txt": TRAIN + VALID}, "contained in the training text"),
        ({"tokenizer.json": "{"}, "Cannot use the tokenizer"),
        ({"tokenizer.json": "[]"}, "Cannot use the tokenizer"),
    ],
)
def test_bad_data_is_refused_before_anything_starts(cli, cache, files, message):
    write_corpus(Path("text"), both("train.txt", "valid.txt") | files)
    error = cli("run", "language_model", *set_options(data="text"), status=2).err
    assert message in error
    assert "--set data=PATH" in error
    assert not Path("results").exists()
    assert not list(cache.glob("*.partial"))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("missing", "No such file"),
        ("~nobody-of-this-name/x", "No such file"),
        ("text/train.txt", "is a file, not a folder"),
        (".", "Did you mean text?"),
        ("", "is empty"),
    ],
)
def test_a_wrong_path_is_named(cli, corpus, path, message):
    error = cli("plan", "language_model", *set_options(data=path), status=2).err
    assert message in error
    assert "--set data=PATH" in error


def test_a_pipe_is_refused_and_not_waited_for(corpus):
    (corpus / "train.txt").unlink()
    os.mkfifo(corpus / "train.txt")
    with pytest.raises(InputError, match="not a regular file"):
        stored(corpus)


def test_a_cache_that_cannot_be_written_is_named(corpus, cache):
    cache.touch()
    with pytest.raises(InputError, match="GROKSWEEP_CACHE"):
        stored(corpus)


def test_the_size_limit_counts_what_a_file_unpacks_to(tmp_path):
    file = tmp_path / "train.xz"
    file.write_bytes(lzma.compress(b"\n" * 2000))
    assert list(text.pieces([file], limit=2000)) == []
    with pytest.raises(InputError, match="limit of 1,999 characters"):
        list(text.pieces([file], limit=1999))


@given(st.lists(st.sampled_from(["a", "bc", "defgh", " ", "\n"]), max_size=40).map("".join))
def test_long_lines_are_cut_between_words_and_lose_nothing(content):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "LONGEST_PIECE", 8)
        pieces = list(text._lines(io.StringIO(content)))
    assert "".join(pieces) == (content.removesuffix("\n") + "\n" if content else "")
    assert all(len(piece) <= 16 for piece in pieces)
    if all(len(word) < 8 for word in content.split()):
        assert [word for piece in pieces for word in piece.split()] == content.split()
