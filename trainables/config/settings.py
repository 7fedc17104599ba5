"""Everything but the seed that decides what a run computes, and the run's id."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch

from groksweep.trainables.config.measures import Measure, check_measures
from groksweep.trainables.config.names import (
    OPTIONAL,
    PARTS,
    as_stored,
    departures,
    name_of,
    places_of,
    refuse_ambiguous,
    without_defaults,
)
from groksweep.trainables.config.run_settings import (
    OTHER_PROBLEM,
    PER_RUN,
    SETS_THE_PACE,
    START_ONLY,
    TUNABLE,
    USUAL_GROK_ACCURACY,
    WHOLE_HISTORY,
    GrokAccuracy,
    OwnCode,
    PerDecade,
    RunSettings,
    SnapshotEvery,
    Threads,
    run_id_of,
)
from groksweep.trainables.credentials import revealed
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.models.own_model import Model
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.numerics.losses import ACCURACIES, LOSSES, Score
from groksweep.trainables.numerics.random_streams import Seeds
from groksweep.trainables.optimizers.own_optimizer import Optimizer
from groksweep.trainables.own_code.watchdog import watched
from groksweep.trainables.parts.fields import (
    Bounds,
    Checked,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Seed,
)
from groksweep.trainables.parts.interfaces import Architecture, Dataset, Examples, Group
from groksweep.trainables.parts.part import Part, code_in_fields, is_built_in, snake_case
from groksweep.trainables.parts.scoring import AUTO, USUAL_LOSS, Scoring
from groksweep.trainables.record.events import Event
from groksweep.trainables.record.kinds import Kind
from groksweep.trainables.record.progress import depends_on_horizon
from groksweep.trainables.regularizers.built_in import REGULARIZERS, Baseline
from groksweep.trainables.regularizers.hooks import Regularizer, defined_hooks
from groksweep.trainables.tasks.built_in import ModularArithmetic
from groksweep.trainables.tasks.corpus import Corpus
from groksweep.trainables.tasks.task import largest_token, noisy_data

MAX_PARAMETERS = 50_000_000

_UNNAMED = (ModularArithmetic, Transformer, Corpus, LanguageModel)
"""Run ids leave these classes out. Any other task or model is named, built in or not."""

_ON_MATRICES = {"perturb_weight", "penalty", "project"}


class _Layout(NamedTuple):
    shapes: dict[str, tuple[int, ...]]
    matrices: dict[str, Group]
    dtype: torch.dtype
    numerics_version: int


@dataclass(frozen=True, kw_only=True)
class Settings(Checked, RunSettings):
    """The defaults are the set-up of the κ studies. Changing a default would change run ids."""

    task: Annotated[Dataset, PER_RUN, SETS_THE_PACE] = field(default_factory=ModularArithmetic)
    model: Annotated[Architecture, TUNABLE, PER_RUN, SETS_THE_PACE] = field(
        default_factory=Transformer
    )
    regularizer: Annotated[Regularizer, TUNABLE, PER_RUN] = field(default_factory=Baseline)
    lr: Annotated[Positive, TUNABLE, PER_RUN] = 1e-3
    weight_decay: Annotated[NonNegative, TUNABLE, PER_RUN] = 1.0
    betas: Annotated[tuple[Fraction, Fraction], TUNABLE] = (0.9, 0.999)
    batch_size: Annotated[Count, SETS_THE_PACE] = 512
    """An epoch's last batch holds what is left; a size beyond the training set is full batch."""
    grok_accuracy: GrokAccuracy = USUAL_GROK_ACCURACY
    """The validation accuracy that counts as grokking. With None, runs train to the horizon."""
    schedule: Annotated[Literal["constant", "cosine"], TUNABLE, PER_RUN] = "constant"
    """With "cosine", the learning rate falls to 0 at the horizon."""
    warmup_fraction: Annotated[Fraction, TUNABLE, PER_RUN] = 0.0
    """The share of the horizon over which the learning rate rises from 0."""
    micro_batch_size: Annotated[Count | None, TUNABLE, SETS_THE_PACE] = None
    """Add a batch's gradient up over parts of this size, so that it needs less memory."""
    evaluate_every: Annotated[Count, PER_RUN, SETS_THE_PACE] = 1
    """In the unit of the task. The first 100 epochs, and those where κ is due, always count."""
    snapshot_every: SnapshotEvery = None
    """Keep the weights every so many steps, for follow-ups such as GCS."""
    threads: Threads = 1
    """CPU cores per run, for a study with fewer runs than cores. It can change the rounding."""
    optimizer: Annotated[Optimizer | None, TUNABLE, PER_RUN, SETS_THE_PACE] = None
    """In place of the built-in AdamW."""
    measures: Annotated[tuple[Measure, ...], PER_RUN] = ()
    """Functions of (model, train, val), whose values are logged with every evaluation."""
    loss: Annotated[str | Score, SETS_THE_PACE] = USUAL_LOSS
    """A name, or a function of (outputs, targets)."""
    accuracy: Annotated[str | Score | None, SETS_THE_PACE] = AUTO
    """A name, or a function of (outputs, targets) that says which examples are right."""
    label_noise: Annotated[Fraction, PER_RUN] = 0.0
    """The share of the training labels that get another class."""
    init_scale: Annotated[Positive, TUNABLE, PER_RUN, START_ONLY] = 1.0
    """Multiplies every trained parameter at the start."""
    eps: Annotated[Positive, TUNABLE] = 1e-8
    """Adam's ε."""
    warmup_steps: Annotated[int, Bounds(at_least=0), TUNABLE, PER_RUN] = 0
    """Over so many steps the learning rate rises from 0, whatever the horizon is."""
    snapshots_per_decade: PerDecade = None
    """Keep the weights at steps that are spaced logarithmically."""
    tf32: Annotated[bool, SETS_THE_PACE] = False
    """Let a GPU round the factors of the model's float32 products to 10 bits, which is faster."""
    seed_of_split: Annotated[Seed | None, PER_RUN, WHOLE_HISTORY] = None
    """Give every run the examples and the wrong labels of this seed, in place of its own."""
    seed_of_weights: Annotated[Seed | None, PER_RUN, START_ONLY] = None
    """Give every run the initial weights of this seed."""
    seed_of_batches: Annotated[Seed | None, PER_RUN] = None
    """Give every run the batch order, or the fresh batches, of this seed."""
    penalty_reduction: Literal["sum", "mean"] = "sum"
    """How a regularizer's penalties are combined over the matrices that it acts on."""
    _events: Annotated[tuple[tuple[str, Event], ...], PER_RUN] = ()
    _has_kappa: Annotated[bool, PER_RUN] = True
    """Both are the study's. They say what is watched, and so are no part of a run's id."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.accuracy == "none":
            object.__setattr__(self, "accuracy", None)
        self.model.check(self.task)
        check_measures(self.measures)
        if isinstance(self.model, Model) and "perturb_output" in defined_hooks(
            type(self.regularizer)
        ):
            raise InputError(
                f"{type(self.regularizer).__name__} acts on the sublayers of a built-in model, and "
                f"would do nothing to {type(self.model).__name__}. Put it into the module."
            )
        if not self.kind.can_grok and self.grok_accuracy is not None:
            raise InputError(
                f"{type(self.task).__name__} has no grok epoch to look for. Set grok_accuracy=None."
            )
        for name, choices in (("loss", LOSSES), ("accuracy", [AUTO, *ACCURACIES, None])):
            if not callable(value := getattr(self, name)) and value not in list(choices):
                raise InputError(f"{unknown(name, value, choices)} Or give a function.")
        if self.warmup_steps and self.warmup_fraction:
            raise InputError("warmup_steps and warmup_fraction are both set. Give one of them.")
        groups, hooks = self.matrices.values(), defined_hooks(type(self.regularizer))
        if set(self.regularizer.layers).isdisjoint(groups) and (groups or hooks & _ON_MATRICES):
            raise InputError(
                f"layers={','.join(self.regularizer.layers)} leaves the regularizer nothing of "
                f"{type(self.model).__name__}. Choose among: {', '.join(dict.fromkeys(groups))}."
            )
        if self.parameter_count > MAX_PARAMETERS:
            raise InputError(
                f"The model has {self.parameter_count:,} parameters, and the limit is "
                f"{MAX_PARAMETERS:,}. Lower width, mlp_width or depth."
            )
        self.flat()  # refuses what cannot be stored

    @property
    def kind(self) -> Kind:
        return self.task._kind  # private there, since a user's task may have a field `kind`

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return self._layout.shapes

    @property
    def matrices(self) -> dict[str, Group]:
        return self._layout.matrices

    @cached_property
    def own_parts(self) -> list[object]:
        parts = self._parts().values()
        scores = (score for score in (self.loss, self.accuracy) if callable(score))
        return [*(part for part in parts if not is_built_in(type(part))), *self.measures, *scores]

    @property
    def code(self) -> OwnCode:
        others = [part for part in self.own_parts if part is not self.regularizer]
        others += (code for part in self.own_parts for code in code_in_fields(part))
        parts = {"task": self.task, "model": self.model}
        classes = {name: type(part).__name__ for name, part in parts.items() if is_built_in(part)}
        return OwnCode([self.regularizer], others, details={}, notes={}, classes=classes)

    @cached_property
    def scoring(self) -> Scoring:
        loss = self.model.loss if self._has_models_loss else self.loss  # type: ignore[attr-defined]
        return Scoring(loss, self.accuracy, self.task._classes)

    @property
    def runs_per_gpu(self) -> int:
        return self.model.runs_per_gpu

    @property
    def largest_batch(self) -> int:
        is_whole = self.task._has_fresh_batches
        return self.batch_size if is_whole else min(self.batch_size, self.task.train_size)

    @property
    def numerics_version(self) -> int:
        return self._layout.numerics_version + self.regularizer._numerics_changes

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def snapshot_bytes(self) -> int:
        return self._layout.dtype.itemsize * self.parameter_count

    @cached_property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.task.train_size / self.batch_size)

    @property
    def depends_on_horizon(self) -> bool:
        return depends_on_horizon(self.schedule, self.warmup_fraction)

    def watching(self, events: Mapping[str, Event], *, has_kappa: bool) -> Self:
        if events and not self.kind.can_grok:
            raise InputError(
                "A language model trains to its horizon, and takes no events. Ask its results for "
                "one, with groksweep.load(name).times(event)."
            )
        settings = super().watching(events, has_kappa=has_kappa)
        if has_kappa and not self.matrices:
            raise InputError(
                f"κ needs a matrix, and {type(self.model).__name__} has none. "
                "Use Study(kappa=False)."
            )
        if self.label_noise and not (self.kind.can_grok and self.task._classes):
            raise InputError("label_noise is for a Task with classes. Add other noise in `split`.")
        return settings

    def seeds_of(self, seed: int) -> Seeds:
        fixed = self.seed_of_split, self.seed_of_weights, self.seed_of_batches
        return Seeds(*(seed if one is None else one for one in fixed))

    def data_of(self, seed: int) -> tuple[Examples, Examples]:
        """A run's training and validation examples."""
        seed = self.seeds_of(seed).split
        train, val = noisy_data(self.task, seed, self.label_noise)
        if self.task._digest_of(seed):
            name, tokens = type(self.task).__name__, max(map(largest_token, (*train, *val)))
            if math.ceil(train.size / self.batch_size) != self.steps_per_epoch:
                raise InputError(
                    f"{name} gives {train.size:,} training examples for seed {seed}, and "
                    f"{self.task.train_size:,} for seed 0. Epochs would differ: give all seeds "
                    "as many."
                )
            if is_built_in(self.model) and tokens > self.task.vocabulary - 2:
                raise InputError(
                    f"{name} gives the token {tokens} for seed {seed}, and none as large for seed "
                    "0. Give it a property `vocabulary`: the largest token of all, plus 2."
                )
        return train, val

    def prepare(self, seeds: Iterable[int]) -> tuple[str, ...]:
        self.task._prepare(self.seeds_of(seed).split for seed in seeds)
        return self.task.cached_files()

    def split_digest(self, seed: int) -> str:
        return self.task._digest_of(self.seeds_of(seed).split)

    def why_not_tunable(self, name: str) -> str | None:
        refuse_ambiguous([name], self, self._places())
        part, attribute = self._places().get(name, ("", ""))
        return None if (part or attribute) in self.fields_with(TUNABLE) else OTHER_PROBLEM

    def why_no_fork_of(self, parent: Self) -> str | None:
        if self.task != parent.task or self.steps_per_epoch != parent.steps_per_epoch:
            return "it changes the task or the length of an epoch, which ages are counted in."
        layouts = {(type(one.model), *map(repr, one._layout[:3])) for one in (self, parent)}
        if len(layouts) > 1:
            return "its model has another class, other shapes or another precision."
        ours, theirs = self.flat(), parent.flat()
        of_the_model = ["init_std"] if is_built_in(self.model) else []
        for name in (*self.fields_with(START_ONLY), *of_the_model):
            if ours.get(name) != theirs.get(name):
                return f"{name} acts only at the start. Set it in the parent."
        return super().why_no_fork_of(parent)

    def lr_at(self, step: int, steps: int) -> float:
        """The learning rate once `step` of the horizon's `steps` are complete."""
        warmup = self.warmup_steps or round(self.warmup_fraction * steps)
        if step < warmup:
            return self.lr * (step + 1) / warmup
        if self.schedule == "constant":
            return self.lr
        return self.lr * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    def flat(self) -> dict[str, Any]:
        values = {
            name: getattr(getattr(self, part) if part else self, attribute)
            for name, (part, attribute) in self._places().items()
        }
        values["grok_accuracy"] = self._grok_accuracy
        if self._has_models_loss:
            values["loss"] = f"{type(self.model).__name__}.loss"
        values |= {name: name_of(values[name]) for name in ("loss", "accuracy")}
        stored = {name: as_stored(name, value) for name, value in values.items()}
        return {"method": self.regularizer.method} | self._part_names() | stored

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Change whole parts first (`model=...`, `method=...`), then flat names (`p=...`)."""
        settings = self._changed(changes)
        refuse_ambiguous(changes, settings, settings._places())
        return settings

    def restored(self, stored: Mapping[str, Any]) -> Self:
        return self._changed({name: revealed(value) for name, value in stored.items()})

    def _changed(self, changes: Mapping[str, Any]) -> Self:
        parts = {name: changes[name] for name in (*PARTS, *OPTIONAL) if name in changes}
        if isinstance(parts.get("task"), Dataset):
            parts["task"] = parts["task"]._taking_over(self.task)
        if "method" in changes:
            if changes["method"] not in REGULARIZERS:
                raise unknown("method", changes["method"], REGULARIZERS)
            parts["regularizer"] = REGULARIZERS[changes["method"]]()
        settings = replace(self, **parts) if parts else self

        places = settings._places()
        by_part: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for name, value in changes.items():
            if name in places:
                part, attribute = places[name]
                by_part[part][attribute] = value
            elif name not in (*parts, "method"):
                raise unknown("setting", name, settings.flat())
        own = by_part.pop("", {})
        own |= {part: replace(getattr(settings, part), **new) for part, new in by_part.items()}
        return replace(settings, **own) if own else settings

    def departures(self) -> dict[str, Any]:
        return departures(self, self._places())

    def run_id(self, arm: str, seed: int, horizon: int | None = None) -> str:
        """Hash what differs from the defaults, so a setting added later leaves old ids alone."""
        identity = {
            "arm": arm,
            "seed": seed,
            "method": self.regularizer.method,
            **({"horizon": horizon} if self.depends_on_horizon else {}),
            **{
                name: name_of(value)
                for name, value in without_defaults(self).items()
                if name not in (*PARTS, *OPTIONAL) and not name.startswith("_")
            },
            **{name: without_defaults(part) for name, part in self._parts().items()},
            "own": self._part_names(),
        }
        return run_id_of(identity)

    @property
    def _has_models_loss(self) -> bool:
        has_one = isinstance(self.model, Model) and type(self.model).loss is not Model.loss
        return has_one and self.loss == USUAL_LOSS

    @property
    def _grok_accuracy(self) -> float | None:
        return super()._grok_accuracy if self.kind.can_grok and self.scoring.has_accuracy else None

    @cached_property
    def _layout(self) -> _Layout:
        parts = self.model, self.task
        model, task = self._fresh(parts) if isinstance(self.model, Model) else parts
        with watched() if isinstance(self.model, Model) else nullcontext():
            network = model.network(task, 0, torch.device("cpu"))
        shapes = network.shapes(self.task.vocabulary)
        return _Layout(shapes, network.matrices(), network.dtype, network.numerics_version)

    def _parts(self) -> dict[str, Part]:
        return {name: part for name in (*PARTS, "optimizer") if (part := getattr(self, name))}

    def _part_names(self) -> dict[str, Any]:
        """Name the parts, but for the regularizer, whose name is `method`."""
        names: dict[str, Any] = {
            name: snake_case(type(part))
            for name, part in self._parts().items()
            if name != "regularizer" and type(part) not in _UNNAMED
        }
        return names | ({"measures": [m.__name__ for m in self.measures]} if self.measures else {})

    def _places(self) -> dict[str, tuple[str, str]]:
        return places_of(self, self._parts())
