"""What tells a study's folder from any other in MLflow: a random id, in its `mlflow.json`.

A copy has the same file, so the file also notes where it was last seen. The folder is the same if
it has the same inode (it was moved or renamed) or the same place (it was restored or mounted anew).
"""

import hashlib
import json
import os
import secrets
import socket
from collections.abc import Iterable
from dataclasses import dataclass

from groksweep.cluster.storage.atomic import as_json, write_if_changed
from groksweep.cluster.storage.study_folder import StudyFolder

_FILE = "mlflow.json"


@dataclass(frozen=True)
class Owner:
    id: str
    copied_from: tuple[str, ...] = ()


def owner_of(folder: StudyFolder) -> Owner:
    """Give the folder an id, if it has none or is a copy."""
    ids, here = _stored_ids(folder), _whereabouts(folder)
    if not os.access(folder.path, os.W_OK):
        return Owner(ids[0] or here[1], tuple(ids[1:]))
    ids[0] = ids[0] or secrets.token_hex(8)
    write_if_changed(folder.path / _FILE, as_json({"seen_at": here, "ids": ids}))
    return Owner(ids[0], tuple(ids[1:]))


def ids_in_use(folders: Iterable[StudyFolder]) -> set[str]:
    return {_stored_ids(folder)[0] for folder in folders}


def _stored_ids(folder: StudyFolder) -> list[str]:
    """Its own, which is empty if it has none yet, and those of the folders it was copied from."""
    here = _whereabouts(folder)
    try:
        stored = json.loads((folder.path / _FILE).read_bytes())
        ids, seen_at = list(stored["ids"]), set(stored.get("seen_at", here))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return [""]
    return ids if ids and seen_at.intersection(here) else ["", *ids]


def _whereabouts(folder: StudyFolder) -> list[str]:
    # A digest, since a path may hold a user's name.
    place = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{folder.path.resolve()}"))
    return [str(folder.path.stat().st_ino), place.hexdigest()[:16]]
