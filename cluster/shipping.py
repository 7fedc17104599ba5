"""Serialize settings together with the user's code in them, which workers cannot import."""

import io
import marshal
from types import CodeType
from typing import Any

import cloudpickle

from trainables.errors import InputError
from trainables.settings import Settings
from trainables.user_code import UserCode


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        # cloudpickle drops the file's name from code, and a crash's traceback needs it.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pickled(arm: str, settings: Settings) -> bytes:
    modules = UserCode(type(settings.regularizer)).modules
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        buffer = io.BytesIO()
        _Pickler(buffer).dump(settings)
        return buffer.getvalue()
    except Exception as error:
        raise InputError(
            f"The regularizer of arm {arm!r} cannot be sent to the workers: {error}. "
            "Create such objects inside the hook, and not at the top of the file."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
