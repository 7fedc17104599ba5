"""A text that a tiny language model can learn, with a tokenizer made for it."""

import io
import random
from dataclasses import replace

import pyarrow.parquet
from tokenizers import Tokenizer, models, pre_tokenizers

from groksweep.sweeps.design.horizon import Steps
from groksweep.sweeps.design.request import Options, make_request
from groksweep.sweeps.language_model import STUDY

WORDS = [f"w{number}" for number in range(38)] + ["größe"]
VOCABULARY = len(WORDS) + 1
TINY_LANGUAGE = {
    "depth": 2,
    "width": 16,
    "heads": 2,
    "mlp_width": 32,
    "context": 8,
    "batch_size": 6,
    "lr": 0.01,
    "evaluate_every": 5,
}


def text(words, seed):
    """Each word is mostly the one after the last, so the best perplexity is near 2."""
    draws, place, lines = random.Random(seed), 0, []
    for start in range(0, words, 10):
        line = []
        for _ in range(min(10, words - start)):
            place = (place + 1) % len(WORDS) if draws.random() < 0.9 else draws.randrange(5)
            line.append(WORDS[place])
        lines += [f" {' '.join(line)} \n", " \n"]
    return "".join(lines)


TRAIN, VALID = text(401, seed=0), text(150, seed=1)


def token_ids(words):
    return [WORDS.index(word) for word in words.split()]


def tokenizer_json():
    vocabulary = {word: index for index, word in enumerate([*WORDS, "?"])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return tokenizer.to_str(pretty=True)


def write_corpus(folder, files=None):
    """A file whose content is None is left out."""
    folder.mkdir(parents=True)
    files = {"train.txt": TRAIN, "valid.txt": VALID} if files is None else files
    for name, content in ({"tokenizer.json": tokenizer_json()} | files).items():
        if content is not None:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def set_options(**changes):
    settings = TINY_LANGUAGE | changes
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def language_study(data, steps=20, **changes):
    base = STUDY.base.changed(TINY_LANGUAGE | {"data": data} | changes)
    return replace(STUDY, base=base, seeds=(42, 123), horizon=Steps(steps))


def language_settings(data, **changes):
    return make_request(language_study(data, **changes), Options()).settings["baseline"]


def parquet(content, columns=("text",)):
    """As the hub has it: a row per line, with its newline, and a blank line as an empty row."""
    rows = [line if line.strip() else "" for line in content.splitlines(keepends=True)]
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(dict.fromkeys(columns, rows)), file)
    return file.getvalue()
