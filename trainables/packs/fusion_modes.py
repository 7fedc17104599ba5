"""How much of their work runs share in a pack, and which runs can share one.

A pack runs one copy of a user's code for all its runs. So their copies must stay alike.
"""

import hashlib
import inspect
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from types import CodeType
from typing import Literal

from torch import Tensor

from groksweep.trainables.config.names import name_of
from groksweep.trainables.config.run_settings import PER_RUN, RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.own_code.object_graph import Graph
from groksweep.trainables.own_code.user_code import Ownership
from groksweep.trainables.parts.part import is_built_in
from groksweep.trainables.regularizers.built_in import Baseline, Grokfast
from groksweep.trainables.regularizers.hooks import Regularizer, defined_hooks

PER_RUN_FIELDS = ("strength", "upper")
"""Of a built-in regularizer. A user's may use its fields in Python, so there they must agree."""
_UNKNOWN = "?"
_PERTURBING = {"perturb_weight", "perturb_output"}


@dataclass(frozen=True)
class FusionMode:
    shares: Literal["step", "pass", "nothing"]
    """With "pass", that is the forward and backward pass, and each run takes its own step."""
    reason: str = ""
    """Why no more is shared."""
    shares_scores: bool = True
    keeps_state: bool = False
    """Whether the shared hooks do. They make it in a first epoch alone."""
    code: str = ""
    """The digest of the user's code that is shared."""
    is_eager: bool = False
    """Whether it does without CUDA graphs."""
    not_compared: str = ""
    """Why its trial on a GPU could not be compared with the CPU."""

    def __str__(self) -> str:
        text = {"step": "fused", "pass": "fused up to the gradient", "nothing": "alone"}
        apart = "" if self.shares_scores else ", and evaluated run by run"
        eager = ", without CUDA graphs" if self.is_eager else ""
        reason = f": {self.reason}" if self.reason else ""
        return text[self.shares] + eager + apart + reason


def possible_modes(settings: RunSettings) -> list[FusionMode]:
    """The best first, and a run alone last. For own code and on a GPU, a trial picks one."""
    if not isinstance(settings, Settings):
        return [FusionMode("nothing", "a loop of your own drives its training")]
    if isinstance(settings.model, LanguageModel):
        return [FusionMode("nothing", "a language model fills a GPU by itself")]
    if settings.micro_batch_size:
        return [FusionMode("nothing", "micro_batch_size is there to save memory")]
    keeps_state = isinstance(settings.regularizer, Grokfast) or settings.optimizer is not None
    modes, reason = [FusionMode("step", keeps_state=keeps_state)], ""
    if settings.optimizer is not None and settings.optimizer._builds:
        # Stacked, one such as Adafactor would reduce across the runs.
        modes, reason = [], f"{type(settings.optimizer).__name__} builds a torch optimizer"
    hooks = defined_hooks(type(settings.regularizer))
    # A hook in the pack could not read the state of a hook outside it.
    if hooks <= _PERTURBING or hooks.isdisjoint(_PERTURBING):
        modes.append(FusionMode("pass", reason))
    variants = (True, False) if callable(settings.accuracy) else (True,)
    modes = [replace(mode, shares_scores=shares) for mode in modes for shares in variants]
    return [*modes, FusionMode("nothing", reason)]


def shared_regularizer(settings: Settings, mode: FusionMode) -> Regularizer:
    regularizer = settings.regularizer
    perturbs = not _PERTURBING.isdisjoint(defined_hooks(type(regularizer)))
    is_shared = epoch_alone(settings) is None and (mode.shares == "step" or perturbs)
    return regularizer if is_shared else Baseline()


def epoch_alone(settings: Settings) -> int | None:
    """The only one in which its regularizer acts."""
    return settings.regularizer._only_epoch if is_built_in(settings.regularizer) else None


def shared_own_parts(settings: Settings, mode: FusionMode) -> list[object]:
    """Those that a pack calls once for all its runs, or an epoch ahead."""
    shared: list[object] = [settings.model, settings.loss, shared_regularizer(settings, mode)]
    if mode.shares_scores:
        shared.append(settings.accuracy)
    if mode.shares == "step":
        shared.append(settings.optimizer)
    if settings.task._has_fresh_batches:
        shared.append(settings.task)
    return [part for part in settings.own_parts if any(part is one for one in shared)]


def pack_key(settings: RunSettings, mode: FusionMode) -> str | None:
    """What the runs of a pack have in common. None: these runs train alone."""
    if mode.shares == "nothing":
        return None
    assert isinstance(settings, Settings)
    task, model, regularizer = settings.task, settings.model, shared_regularizer(settings, mode)
    per_run = PER_RUN_FIELDS if is_built_in(regularizer) else ()
    return repr(
        (
            replace(mode, reason=""),
            (task.vocabulary, task.size, task.train_size, task._classes, task._has_fresh_batches),
            replace(model, init_std=1) if isinstance(model, Transformer) else model,
            (settings.shapes, settings.matrices),
            settings.optimizer if mode.shares == "step" else None,
            regularizer.method,
            _values(regularizer, per_run),
            _values(settings, settings.fields_with(PER_RUN)),
        )
    )


def _values(of: Settings | Regularizer, left_out: tuple[str, ...]) -> list[object]:
    return [name_of(getattr(of, field.name)) for field in fields(of) if field.name not in left_out]


def shared_code_of(learner: Learner, mode: FusionMode) -> str:
    """Digest all that the shared code can reach, but for the weights, which are each run's own."""
    settings, module = learner.settings, learner.network.module
    if not (parts := shared_own_parts(settings, mode)):
        return ""
    if module is None:
        return digest_of(parts, Ownership(settings.own_parts))
    weights = [*module.parameters(), *module.buffers()]
    return digest_of([*parts, module.eval()], Ownership(settings.own_parts), weights)


def is_known(digest: str) -> bool:
    """Not if the code holds an object whose state cannot be read."""
    return not digest.endswith(_UNKNOWN)


def digest_of(roots: Iterable[object], own: Ownership, left_out: Iterable[Tensor] = ()) -> str:
    nodes = Graph([("roots", list(roots))], own, left_out, lambda value: False).nodes
    facts = [(name, node.record, _identity(node.value)) for name, node in nodes.items()]
    is_opaque = any(node.record == '["opaque"]' for node in nodes.values())
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16] + (_UNKNOWN if is_opaque else "")


def _identity(value: object) -> object:
    """A graph describes state, and does not tell one function from another."""
    if inspect.isfunction(value):
        return value.__module__, _instructions(value.__code__)
    if inspect.isroutine(value) or inspect.ismodule(value) or inspect.isclass(value):
        return getattr(value, "__module__", None), getattr(value, "__name__", None)
    return None


def _instructions(code: CodeType) -> object:
    constants = [_instructions(one) if inspect.iscode(one) else one for one in code.co_consts]
    return code.co_qualname, code.co_code, code.co_names, constants
