"""The default corpus and tokenizer, from the Hugging Face hub. Each is downloaded only once."""

import os
from pathlib import Path
from typing import Any

from groksweep.sweeps.corpus.files import LOCAL_OPTION
from groksweep.sweeps.terminal.output import tell
from groksweep.trainables.errors import InputError

DATASET = "Salesforce/wikitext"
SPLIT_FILES = {
    "training": "wikitext-2-raw-v1/train-00000-of-00001.parquet",
    "validation": "wikitext-2-raw-v1/validation-00000-of-00001.parquet",
}
TOKENIZER = "openai-community/gpt2"
REVISIONS = {
    DATASET: "b08601e04326c79dfdd32d625aee71d232d685c3",
    TOKENIZER: "607a30d783dfa663caf39e06633721c8d4cfcd7e",
}
"""A branch may move, and the runs' ids hold the files' digests."""

_PATIENCE_SECONDS = 10


def wikitext(split: str, *, again: bool = False) -> Path:
    way_out = f"To work offline, use a local copy. {LOCAL_OPTION}"
    return _fetch(DATASET, "dataset", SPLIT_FILES[split], way_out, again)


def gpt2_tokenizer(*, again: bool = False) -> Path:
    way_out = (
        "To work offline, put a tokenizer.json into the folder of --set data=PATH, or name one "
        "with --set tokenizer=PATH."
    )
    return _fetch(TOKENIZER, "model", "tokenizer.json", way_out, again)


def _fetch(repository: str, kind: str, name: str, way_out: str, again: bool) -> Path:
    """With `again`, the copy in the hub client's cache is replaced."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read on import
    import huggingface_hub as hub

    where: dict[str, Any] = {"repo_type": kind, "revision": REVISIONS[repository]}
    cached = hub.try_to_load_from_cache(repository, name, **where)
    if isinstance(cached, str) and not again:
        return Path(cached)
    try:
        # Asked once beforehand: without a network, a download retries for half a minute.
        url = hub.hf_hub_url(repository, name, **where)
        hub.get_hf_file_metadata(url, timeout=_PATIENCE_SECONDS)
        tell(f"Downloading {name} of {repository} from the Hugging Face hub.")
        return Path(hub.hf_hub_download(repository, name, force_download=again, **where))
    except Exception as error:  # the client passes on those of whichever HTTP library it uses
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise InputError(
            f"Cannot get {name} of {repository} from the Hugging Face hub: {cause}. {way_out}"
        ) from None
