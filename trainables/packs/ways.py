"""How much of their work runs share in a pack, and which runs can share one."""

from dataclasses import dataclass, fields, replace
from typing import Literal

from groksweep.trainables.config.names import name_of
from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.parts.part import is_built_in
from groksweep.trainables.regularizers.built_in import Baseline, Grokfast
from groksweep.trainables.regularizers.hooks import Regularizer, defined_hooks

PER_RUN_FIELDS = ("strength", "upper")
"""Of a built-in regularizer. A user's may use its fields in Python, so there they must agree."""
_PER_RUN_SETTINGS = (
    *("task", "model", "regularizer", "optimizer", "lr", "weight_decay", "schedule", "measures"),
    *("grok_accuracy", "evaluate_every", "snapshot_every", "snapshots_per_decade", "init_scale"),
    *("warmup_fraction", "warmup_steps", "label_noise", "_events", "_has_kappa"),
)
"""Runs that differ in any other, and so in a new one, do not share a pack."""
_PERTURBING = {"perturb_weight", "perturb_output"}


@dataclass(frozen=True)
class Way:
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
        return text[self.shares] + eager + apart + f": {self.reason}" * bool(self.reason)


def possible_ways(settings: RunSettings) -> list[Way]:
    """The best first, and a run alone last. For own code and on a GPU, a trial picks one."""
    if not isinstance(settings, Settings):
        return [Way("nothing", "a loop of your own drives its training")]
    if isinstance(settings.model, LanguageModel):
        return [Way("nothing", "a language model fills a GPU by itself")]
    if settings.micro_batch_size:
        return [Way("nothing", "micro_batch_size is there to save memory")]
    keeps_state = isinstance(settings.regularizer, Grokfast) or settings.optimizer is not None
    ways, reason = [Way("step", keeps_state=keeps_state)], ""
    if settings.optimizer is not None and settings.optimizer._builds:
        # Stacked, one such as Adafactor would reduce across the runs.
        ways, reason = [], f"{type(settings.optimizer).__name__} builds a torch optimizer"
    hooks = defined_hooks(type(settings.regularizer))
    # A hook in the pack could not read the state of a hook outside it.
    if hooks <= _PERTURBING or hooks.isdisjoint(_PERTURBING):
        ways.append(Way("pass", reason))
    variants = (True, False) if callable(settings.accuracy) else (True,)
    ways = [replace(way, shares_scores=shares) for way in ways for shares in variants]
    return [*ways, Way("nothing", reason)]


def shared_regularizer(settings: Settings, way: Way) -> Regularizer:
    regularizer = settings.regularizer
    perturbs = not _PERTURBING.isdisjoint(defined_hooks(type(regularizer)))
    is_shared = epoch_alone(settings) is None and (way.shares == "step" or perturbs)
    return regularizer if is_shared else Baseline()


def epoch_alone(settings: Settings) -> int | None:
    """The only one in which its regularizer acts."""
    return settings.regularizer._only_epoch if is_built_in(settings.regularizer) else None


def shared_own_parts(settings: Settings, way: Way) -> list[object]:
    """Those that a pack calls once for all its runs, or an epoch ahead."""
    shared: list[object] = [settings.model, settings.loss, shared_regularizer(settings, way)]
    shared += [settings.accuracy] * way.shares_scores
    shared += [settings.optimizer] * (way.shares == "step")
    shared += [settings.task] * settings.task._has_fresh_batches
    return [part for part in settings.own_parts if any(part is one for one in shared)]


def pack_key(settings: RunSettings, way: Way) -> str | None:
    """What the runs of a pack have in common. None: these runs train alone."""
    if way.shares == "nothing":
        return None
    assert isinstance(settings, Settings)
    task, model, regularizer = settings.task, settings.model, shared_regularizer(settings, way)
    per_run = PER_RUN_FIELDS if is_built_in(regularizer) else ()
    return repr(
        (
            replace(way, reason=""),
            (task.vocabulary, task.size, task.train_size, task._classes, task._has_fresh_batches),
            replace(model, init_std=1) if isinstance(model, Transformer) else model,
            (settings.shapes, settings.matrices),
            settings.optimizer if way.shares == "step" else None,
            regularizer.method,
            _values(regularizer, per_run),
            _values(settings, _PER_RUN_SETTINGS),
        )
    )


def _values(of: Settings | Regularizer, left_out: tuple[str, ...]) -> list[object]:
    return [name_of(getattr(of, field.name)) for field in fields(of) if field.name not in left_out]
