"""The store as a Ray actor. Its process imports this module, and so neither torch nor Tune."""

import ray
from ray import cloudpickle

from groksweep.cluster.execution.store import Store


class StoreActor(Store):
    """Ray warns of large arguments, which a restart may find gone. The pool holds on to these."""

    def __init__(self, reference: bytes) -> None:
        super().__init__(*ray.get(cloudpickle.loads(reference)))
