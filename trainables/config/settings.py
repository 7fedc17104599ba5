"""Everything but the seed that decides what a run computes, and the run's id."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import torch

from groksweep.trainables.config.measures import Measure, check_measures
from groksweep.trainables.custom.redaction import in_every_text, without_secrets
from groksweep.trainables.custom.watchdog import watched
from groksweep.trainables.errors import InputError, unknown
from groksweep.trainables.kinds import Kind
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.models.own_model import Model
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.optimizers.own_optimizer import Optimizer
from groksweep.trainables.parts.fields import (
    Bounds,
    Checked,
    Count,
    Fraction,
    NonNegative,
    Positive,
)
from groksweep.trainables.parts.interfaces import Architecture, Dataset, Group
from groksweep.trainables.parts.part import Part, is_built_in, snake_case
from groksweep.trainables.progress import depends_on_horizon
from groksweep.trainables.regularizers.built_in import REGULARIZERS, Baseline
from groksweep.trainables.regularizers.hooks import Regularizer, defined_hooks
from groksweep.trainables.tasks.classification import ModularArithmetic
from groksweep.trainables.tasks.corpus import Corpus

MAX_PARAMETERS = 50_000_000

_PARTS = ("task", "model", "regularizer")
_OPTIONAL = ("optimizer", "measures")
"""Named among the settings only where they are used."""
_UNNAMED = (ModularArithmetic, Transformer, Corpus, LanguageModel)
"""Run ids leave these classes out. Any other task or model is named, built in or not."""
_KEEP_THEIR_NAMES = (
    *("lr", "weight_decay", "betas", "batch_size", "grok_accuracy"),
    *("operation", "p", "train_fraction", "depth", "width", "heads", "mlp_width", "activation"),
    *("layer_norm", "attention_bias", "init_std", "rotary_fraction"),
    *("data", "tokenizer", "context", "train_tokens", "val_tokens", "top_tokens"),
)
"""Any other built-in name yields to a regularizer's field, so a new setting changes no study."""

_T = TypeVar("_T")


class _Layout(NamedTuple):
    shapes: dict[str, tuple[int, ...]]
    matrices: dict[str, Group]
    dtype: torch.dtype
    numerics_version: int


@dataclass(frozen=True, kw_only=True)
class Settings(Checked):
    """The defaults are the set-up of the κ studies. Changing a default would change run ids."""

    task: Dataset = field(default_factory=ModularArithmetic)
    model: Architecture = field(default_factory=Transformer)
    regularizer: Regularizer = field(default_factory=Baseline)
    lr: Positive = 1e-3
    weight_decay: NonNegative = 1.0
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    batch_size: Count = 512
    """An epoch's last batch holds what is left; a size beyond the training set is full batch."""
    grok_accuracy: Annotated[float, Bounds(above=0, at_most=1)] | None = 0.99
    """The validation accuracy that counts as grokking. With None, runs train to the horizon."""
    schedule: Literal["constant", "cosine"] = "constant"
    """With "cosine", the learning rate falls to 0 at the horizon."""
    warmup_fraction: Fraction = 0.0
    """The share of the horizon over which the learning rate rises from 0."""
    micro_batch_size: Count | None = None
    """Add a batch's gradient up over parts of this size, so that it needs less memory."""
    evaluate_every: Count = 1
    """In the unit of the task. The first 100 epochs, and those where κ is due, always count."""
    snapshot_every: Count | None = None
    """Keep the weights every so many steps, for follow-ups such as GCS."""
    threads: Annotated[int, Bounds(at_least=1, at_most=256)] = 1
    """CPU cores per run, for a study with fewer runs than cores. It can change the rounding."""
    optimizer: Optimizer | None = None
    """In place of the built-in AdamW."""
    measures: tuple[Measure, ...] = ()
    """Functions of (model, train, val), whose values are logged with every evaluation."""

    def __post_init__(self) -> None:
        super().__post_init__()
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
        if set(self.regularizer.layers).isdisjoint(groups := self.matrices.values()):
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
        """Those that the user wrote."""
        parts = self._parts().values()
        return [*(part for part in parts if not is_built_in(type(part))), *self.measures]

    @property
    def numerics_version(self) -> int:
        return self._layout.numerics_version + self.regularizer._numerics_changes

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def snapshot_bytes(self) -> int:
        return self._layout.dtype.itemsize * self.parameter_count

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.task.train_size / self.batch_size)

    @property
    def steps_per_unit(self) -> int:
        return self.kind.steps_per_unit(self.steps_per_epoch)

    @property
    def depends_on_horizon(self) -> bool:
        return depends_on_horizon(self.schedule, self.warmup_fraction)

    def with_fresh_code(self) -> "Settings":
        """A copy whose own parts share no global, class or object with these."""
        return _fresh(self, self.own_parts)

    def lr_at(self, step: int, steps: int) -> float:
        """The learning rate once `step` of the horizon's `steps` are complete."""
        warmup = round(self.warmup_fraction * steps)
        if step < warmup:
            return self.lr * (step + 1) / warmup
        if self.schedule == "constant":
            return self.lr
        return self.lr * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    def flat(self) -> dict[str, Any]:
        """Every setting under the name that `--set`, `runs.csv` and MLflow use."""
        values = {
            name: getattr(getattr(self, part) if part else self, attribute)
            for name, (part, attribute) in self._places().items()
        }
        stored = {name: as_stored(name, value) for name, value in values.items()}
        return {"method": self.regularizer.method} | self._part_names() | stored

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        """Change whole parts first (`model=...`, `method=...`), then flat names (`p=...`)."""
        # A regularizer may have a field that is called like an optional part.
        regularizer = changes.get("regularizer", self.regularizer)
        whole = [*_PARTS, *(name for name in _OPTIONAL if not hasattr(regularizer, name))]
        parts = {name: changes[name] for name in whole if name in changes}
        if "method" in changes:
            if changes["method"] not in REGULARIZERS:
                raise unknown("method", changes["method"], REGULARIZERS)
            parts["regularizer"] = REGULARIZERS[changes["method"]]()
        settings = replace(self, **parts) if parts else self

        places = settings._places()
        by_part: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for name, value in changes.items():
            if (name := settings.meant_by(name)) in places:
                part, attribute = places[name]
                by_part[part][attribute] = value
            elif name not in (*whole, "method"):
                raise unknown("setting", name, settings.flat())
        own = by_part.pop("", {})
        own |= {part: replace(getattr(settings, part), **new) for part, new in by_part.items()}
        return replace(settings, **own) if own else settings

    def meant_by(self, name: str) -> str:
        """Return the flat name of the setting that a change of `name` goes to."""
        places, own = self._places(), f"regularizer.{name}"
        part = places.get(name, ("", ""))[0]
        is_built_in_name = name in places and (not part or is_built_in(getattr(self, part)))
        yields = is_built_in_name and name not in _KEEP_THEIR_NAMES
        return own if yields and own in places else name

    def departures(self) -> dict[str, Any]:
        """The defaults of the built-in settings that have another value, by their flat names."""
        found = {}
        for name, (part, attribute) in self._places().items():
            holder = getattr(self, part) if part else self
            default = holder.__dataclass_fields__[attribute].default
            is_ours = not part or is_built_in(holder)
            if is_ours and default is not MISSING and getattr(holder, attribute) != default:
                found[name] = as_stored(name, default)
        return found

    def run_id(self, arm: str, seed: int, horizon: int | None = None) -> str:
        """Hash what differs from the defaults, so a setting added later leaves old ids alone."""
        identity = {
            "arm": arm,
            "seed": seed,
            "method": self.regularizer.method,
            **({"horizon": horizon} if self.depends_on_horizon else {}),
            **{k: v for k, v in _without_defaults(self).items() if k not in _OPTIONAL},
            **{name: _without_defaults(part) for name, part in self._parts().items()},
            "own": self._part_names(),
        }
        canonical = json.dumps({k: v for k, v in identity.items() if v != {}}, sort_keys=True)
        return hashlib.sha256(canonical.encode()).hexdigest()[:16]

    @cached_property
    def _layout(self) -> _Layout:
        parts = self.model, self.task
        model, task = _fresh(parts, self.own_parts) if isinstance(self.model, Model) else parts
        with watched() if isinstance(self.model, Model) else nullcontext():
            network = model.network(task, 0, torch.device("cpu"))
        shapes = network.shapes(self.task.vocabulary)
        return _Layout(shapes, network.matrices(), network.dtype, network.numerics_version)

    def _parts(self) -> dict[str, Part]:
        return {name: part for name in (*_PARTS, "optimizer") if (part := getattr(self, name))}

    def _part_names(self) -> dict[str, Any]:
        """Name the parts, but for the regularizer, whose name is `method`."""
        names: dict[str, Any] = {
            name: snake_case(type(part))
            for name, part in self._parts().items()
            if name != "regularizer" and type(part) not in _UNNAMED
        }
        return names | ({"measures": [m.__name__ for m in self.measures]} if self.measures else {})

    def _places(self) -> dict[str, tuple[str, str]]:
        """Map each flat name to (part, field). A name that is taken gets its part as a prefix."""
        places = {f.name: ("", f.name) for f in fields(self) if f.name not in _PARTS + _OPTIONAL}
        reserved = (*_PARTS, *self._part_names(), "method", "arm", "seed")
        for name, part in self._parts().items():
            for f in fields(part):
                taken = f.name in places or f.name in reserved
                places[f"{name}.{f.name}" if taken else f.name] = (name, f.name)
        return places


def _fresh(value: _T, own_parts: list[object]) -> _T:
    if not own_parts:
        return value
    from groksweep.trainables.custom.code_copy import (
        fresh_copy,  # built-in parts train without cloudpickle
    )

    return fresh_copy(value, own_parts)


def as_stored(name: str, value: object) -> Any:
    """Return the value as it comes back from JSON, so that it equals the stored one."""
    try:
        return in_every_text(without_secrets, json.loads(json.dumps(value, allow_nan=False)))
    except (TypeError, ValueError):
        raise InputError(
            f"{name} is {value!r}, which cannot be stored. "
            "A setting is a number, a string, a bool, None or a tuple of those."
        ) from None


def _without_defaults(part: Checked) -> dict[str, Any]:
    """Our defaults never change. Those of a user's class may, so its settings all count."""
    is_users = isinstance(part, Part) and not is_built_in(type(part))
    return {
        f.name: getattr(part, f.name)
        for f in fields(part)
        if is_users or getattr(part, f.name) != f.default
    }
