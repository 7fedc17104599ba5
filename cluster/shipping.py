"""Serialize settings together with the user's code in them, which workers cannot import."""

import io
import marshal
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from cluster.store import Recipe
from trainables.errors import InputError
from trainables.fused import pack_key
from trainables.settings import Settings
from trainables.training import Run
from trainables.user_code import UserCode


@dataclass(frozen=True)
class Packed:
    """A follow-up with one arm's task and model, ready to be sent."""

    pickled_parts: bytes
    snapshot_bytes: int


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        # cloudpickle drops the file's name from code, and a crash's traceback needs it.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            # cloudpickle knows only plain modules, and a user's `analysis` is of a class of ours.
            return cloudpickle.Pickler.dispatch_table[ModuleType](value)
        if isinstance(value, cached_property):  # before Python 3.12, it holds a lock
            return cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)


def recipe_of(arm: str, settings: Settings) -> Recipe:
    return Recipe(
        pickled(partial(Run, settings), settings.own_parts, f"The code of arm {arm!r}"),
        settings.numerics_version,
        settings.task.cached_files(),
        pack_key(settings),
    )


def pickled(value: object, parts: Iterable[object], what: str) -> bytes:
    """Serialize `value`, with the code of those `parts` of it that are the user's."""
    modules = {module for part in parts for module in UserCode(part).modules}
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        buffer = io.BytesIO()
        _Pickler(buffer).dump(value)
        return buffer.getvalue()
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to the workers: {error}. "
            "Create such objects inside the method that uses them, and not at the top of the file."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
