"""Serialize settings together with the user's code in them, which workers cannot import."""

import cloudpickle

from trainables.errors import InputError
from trainables.settings import Settings
from trainables.user_code import UserCode


def pickled(arm: str, settings: Settings) -> bytes:
    modules = UserCode(type(settings.regularizer)).modules
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(settings))
    except Exception as error:
        raise InputError(
            f"The regularizer of arm {arm!r} cannot be sent to the workers: {error}. "
            "Create such objects inside the hook, and not at the top of the file."
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
