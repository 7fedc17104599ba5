"""Try an arm's code for a moment: for its mistakes, and for what training it will cost."""

import copy
import json
import math
import re
import time
import timeit
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from itertools import count
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from groksweep.trainables.command.training import UNSAVED
from groksweep.trainables.command.trial import Beginning
from groksweep.trainables.config.names import as_stored
from groksweep.trainables.config.run_settings import SETS_THE_PACE, RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import InputError, located, unknown
from groksweep.trainables.loop.learner import Learner
from groksweep.trainables.loop.memory import Footprint, footprint
from groksweep.trainables.models.own_model import Model
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.optimizers.own_optimizer import SHARED_SETTINGS, OwnOptimizer
from groksweep.trainables.own_code.code_text import CodeText
from groksweep.trainables.own_code.working_folder import in_a_working_folder
from groksweep.trainables.own_loop.logged_names import unlogged
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.training import LoopRun
from groksweep.trainables.parts.interfaces import Examples
from groksweep.trainables.parts.part import is_built_in
from groksweep.trainables.record.checkpoint import Checkpoint, Trail
from groksweep.trainables.record.kinds import CLASSIFICATION, COMMAND, LANGUAGE, LOOP, Kind
from groksweep.trainables.record.progress import Row, Stop

_CPU = torch.device("cpu")
_TRIED_TOKENS = 512
_TIMED_EXAMPLES = 2048
_TIMED_TOKENS = {"cpu": 512, "cuda": 8192}
_ENOUGH_SECONDS = 0.8
_BYTES_PER_PARAMETER = 12  # the weight and Adam's two moments, in float32
_BYTES_PER_EPOCH = 250
_LANGUAGE_ROW_BYTES, _ROW_BYTES_PER_MATRIX = 600, 120

_LOOPS_TIMED = 4
_FEWEST_STEPS = 2
_LOOP_SECONDS = 2.0
"""A loop goes on for this long if it is timed, or has yet to log a measure that is waited for."""
_SLOW_STEP_SECONDS = 5
"""Beyond this, three more starts of a loop would keep the user waiting for too long."""


class Trial(NamedTuple):
    """The run that is tried, and where."""

    seed: int
    stop: Stop
    device: torch.device


class Cost(NamedTuple):
    """What one run takes. Its units are those of its age: epochs or steps."""

    seconds_per_unit: float
    checkpoint_bytes: int
    row_bytes: int
    units_per_row: int = 1
    seconds_per_row: float = 0
    first_rows: int = 0
    unsaved: str | None = None
    """The state that its checkpoint lacks."""
    logged: str = ""
    """What it was seen to log, as a sentence."""

    def seconds(self, units: int) -> float:
        rows = math.ceil(units / self.units_per_row)
        return self.seconds_per_unit * units + self.seconds_per_row * rows

    def history_bytes(self, units: int) -> int:
        return self.row_bytes * (self.first_rows + math.ceil(units / self.units_per_row))


class Findings(NamedTuple):
    warnings: tuple[str, ...] = ()
    cost: Cost | None = None
    """Only if the check was asked to time the run, and could."""


class Probe:
    """What can be found out about one kind of run. Nothing is tried until it is asked for."""

    prints: ClassVar[bool] = False
    """Whether a trial runs a whole script, whose output the user should be spared."""
    sees_all_measures: ClassVar[bool] = True
    """Whether `check` can tell that a measure is never logged."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @classmethod
    def stand_ins(cls, arms: Mapping[str, Any]) -> dict[str, str]:
        raise NotImplementedError

    @property
    def code_key(self) -> list[object]:
        """One check serves all arms with the same key. It is empty if they need none."""
        raise NotImplementedError

    def check(self, trial: Trial, needed: Mapping[str, str], *, is_timed: bool = False) -> Findings:
        """Run the code for a moment. Raise its own errors, and `InputError` for other mistakes."""
        raise NotImplementedError

    def check_data(self, seeds: Iterable[int]) -> None:
        """Raise `InputError` if a seed's examples do not fit the others'."""

    def cost(self, trial: Trial) -> Cost:
        raise NotImplementedError

    @property
    def memory(self) -> int:
        """The bytes of a run's tensors at their peak, or 0 if that is not known."""
        return 0

    @property
    def optimizer_settings(self) -> dict[str, Any]:
        """What the optimizer has in place of a setting. None if it has no such thing."""
        return {}


class PartsProbe(Probe):
    """It tries a run that is made of parts, on a few examples."""

    settings: Settings

    @classmethod
    def stand_ins(cls, arms: Mapping[str, Settings]) -> dict[str, str]:
        first_of: dict[str, str] = {}
        stand_ins = {}
        for arm, settings in arms.items():
            work = [getattr(settings, name) for name in settings.fields_with(SETS_THE_PACE)]
            work += [settings.regularizer.method, settings.regularizer.layers]
            stand_ins[arm] = first_of.setdefault(repr(work), arm)
        return stand_ins

    @property
    def code_key(self) -> list[object]:
        settings = self.settings
        own: list[object] = [getattr(part, "__name__", type(part)) for part in settings.own_parts]
        is_usual = settings.scoring.is_usual and not isinstance(settings.model, Model)
        if is_usual and not (own or settings.named_events or settings.optimizer):
            return []
        scores, parts = (settings.loss, settings.accuracy), (settings.task, settings.model)
        return [*own, *scores, settings.shapes, *map(type, parts), _has_batch_of_one(settings)]

    def check(self, trial: Trial, needed: Mapping[str, str], *, is_timed: bool = False) -> Findings:
        first_step(self.settings, trial.device, needed)
        return Findings()

    def check_data(self, seeds: Iterable[int]) -> None:
        if self.settings.split_digest(0):
            for seed in seeds:
                self.settings.data_of(seed)

    def cost(self, trial: Trial) -> Cost:
        """Time an epoch on the CPU. A batch that takes much memory is timed on a piece."""
        settings, tried = self.settings, self._footprint
        with repeatable(_CPU, settings.threads):
            learner, (train, _) = Learner(settings, 0, _CPU), settings.task.data_of(0)
            batch = train.take(slice(tried.step_rows))
            sample = train.take(slice(min(_TIMED_EXAMPLES, tried.evaluated_rows)))
            step = min(timeit.repeat(lambda: learner.step(batch, settings.lr), number=1, repeat=4))
            evaluation = min(timeit.repeat(lambda: learner.evaluate(sample), number=1, repeat=2))
        step *= settings.largest_batch / batch.size
        evaluated = settings.task.size / sample.size / settings.evaluate_every
        return Cost(
            seconds_per_unit=step * settings.steps_per_epoch + evaluation * evaluated,
            checkpoint_bytes=_BYTES_PER_PARAMETER * settings.parameter_count,
            row_bytes=_BYTES_PER_EPOCH,
        )

    @property
    def memory(self) -> int:
        return self._footprint.peak

    @cached_property
    def optimizer_settings(self) -> dict[str, Any]:
        settings = self.settings
        if settings.optimizer is None:
            return {}
        if is_built_in(settings.optimizer):
            return dict.fromkeys(settings.optimizer._ignores)
        used, asked, code = {}, settings.flat(), CodeText(settings.optimizer)
        source = "\n".join([code.text, *code.details.values()])
        # The check reports a mistake, and knows whether this machine is like the workers.
        with suppress(Exception), repeatable(_CPU):
            optimizer = Learner(settings, 0, _CPU).optimizer
            groups = optimizer.groups if isinstance(optimizer, OwnOptimizer) else []
            for name in (*SHARED_SETTINGS, "eps"):
                values = _values_of(name, groups)
                # Without a group's option, it may keep the value under a name of its own.
                is_named = re.search(rf"\b{name}\b", source)
                if not (asked[name] in values if values else is_named):
                    used[name] = max(values, default=None)
        return used

    @cached_property
    def _footprint(self) -> Footprint:
        return footprint(self.settings)


class LanguageProbe(PartsProbe):
    def cost(self, trial: Trial) -> Cost:
        """Time a step, and a row of the history, on a few windows."""
        settings, device = self.settings, trial.device
        with repeatable(device, settings.threads):
            learner, (train, val) = Learner(settings, 0, device), settings.task.data_of(0)
            windows = train.size / settings.steps_per_epoch  # in an average batch
            timed = min(windows, _TIMED_TOKENS[device.type] / train.inputs.size(-1))
            piece = train.take(slice(math.ceil(timed))).to(device)
            forward = _fastest(lambda: learner.evaluate(piece)) / piece.size
            step = _fastest(lambda: float(learner.step(piece, settings.lr)))
            kappa = _fastest(lambda: learner.network.kappa(learner.weights))
        # The optimizer's share does not grow with the batch. A backward pass is two forward passes.
        return Cost(
            seconds_per_unit=step + 3 * forward * max(0, windows - piece.size),
            checkpoint_bytes=_BYTES_PER_PARAMETER * settings.parameter_count,
            row_bytes=_LANGUAGE_ROW_BYTES + _ROW_BYTES_PER_MATRIX * len(settings.matrices),
            units_per_row=settings.evaluate_every,
            seconds_per_row=kappa + forward * (val.size + settings.task.monitored(train).size),
            first_rows=1,
        )


class _Beginning(NamedTuple):
    """What a loop did in its first moments."""

    run: LoopRun
    checkpoint: Checkpoint
    rows: list[Row]
    has_ended: bool
    cost: Cost


class LoopProbe(Probe):
    """It tries a user's own loop, for its first steps."""

    prints = True
    sees_all_measures = False  # a trial seldom reaches the loop's end
    settings: LoopSettings

    @classmethod
    def stand_ins(cls, arms: Mapping[str, LoopSettings]) -> dict[str, str]:
        """Any keyword may set the pace, so a few arms each stand for those that follow them."""
        names, every = list(arms), math.ceil(len(arms) / _LOOPS_TIMED)
        return {arm: names[place - place % every] for place, arm in enumerate(names)}

    @property
    def code_key(self) -> list[object]:
        # Numbers seldom decide which lines run, and a grid has many of them.
        return [[one for one in self.settings.flat().values() if type(one) not in (int, float)]]

    def check(self, trial: Trial, needed: Mapping[str, str], *, is_timed: bool = False) -> Findings:
        settings, warnings = self.settings, []
        wanted = [*(event.measure for event in settings.events.awaited), *needed.values()]
        begun = self._begin(trial, _FEWEST_STEPS, None if is_timed else set(wanted))
        summary, logged = begun.checkpoint.summary, list(begun.run.names)
        if begun.cost.seconds_per_unit < _SLOW_STEP_SECONDS:
            warnings += self._check_seeding(trial)
        if settings.snapshots and not summary.weights_sha256:
            raise InputError("Snapshots need a model. Hand it over, as in run.steps(model=model).")
        for measure in (one for one in wanted if one not in (*logged, *summary.kappa)):
            name = rf"\b{re.escape(measure)}\b"
            if measure == trial.stop.compared and re.search(name, CodeText(settings.train).text):
                continue  # it may come after the loop, where no trial goes
            if begun.has_ended and (
                settings.named_events or not logged or not settings.events.awaited
            ):
                raise InputError(unlogged(measure, logged))
            warnings.append(
                f"In a trial to {summary.progress.position}, the loop did not log {measure}. "
                f"It logged {', '.join(logged) or 'nothing'}. A run that never does has no "
                "result: `events` names what to wait for, and `compare` what to compare."
            )
        return Findings(tuple(warnings), begun.cost if is_timed else None)

    def cost(self, trial: Trial) -> Cost:
        return self._begin(trial, _FEWEST_STEPS, None).cost

    def _begin(self, trial: Trial, steps: int, wanted: set[str] | None) -> _Beginning:
        """Take at least `steps`, and more until the `wanted` are logged or its time is up."""
        run = LoopRun(self.settings, trial.seed, device=trial.device)
        times: list[tuple[int, float]] = []
        rows: list[Row] = []
        taken: list[tuple[Checkpoint, Trail]] = []

        def goes_on() -> bool:
            times.append((run.progress.step, time.monotonic()))
            rows.extend(run.trail.rows)
            run.trail = Trail()
            is_content = wanted is not None and wanted <= run.names.keys()
            if len(times) >= steps and (is_content or times[-1][1] - times[0][1] > _LOOP_SECONDS):
                taken.append(run.checkpoint())
            return not taken

        run.train_to(trial.stop, 0, goes_on, finishes=False)
        checkpoint, trail = taken[0] if taken else run.checkpoint()
        (first, began), (last, ended) = (times[0], times[-1]) if times else ((0, 0.0), (0, 0.0))
        history = json.dumps([row for row in rows if "kappa" not in row])
        cost = Cost(
            seconds_per_unit=(ended - began) / max(1, last - first),
            checkpoint_bytes=len(checkpoint.tensors),
            row_bytes=math.ceil(len(history) / max(1, last)),
            unsaved=checkpoint.summary.unsaved,
        )
        return _Beginning(run, checkpoint, [*rows, *trail.rows], not taken, cost)

    def _check_seeding(self, trial: Trial) -> list[str]:
        """Refuse a loop whose seeds all give one run. Warn if a seed does not repeat."""

        def start(seed: int) -> tuple[dict[str, Tensor], str, str]:
            begun = self._begin(trial._replace(seed=seed), steps=1, wanted=set())
            return begun.run.first_draws, begun.checkpoint.summary.weights_sha256, repr(begun.rows)

        (draws, *first), (others, *other) = start(trial.seed), start(trial.seed + 1)
        fixed = [name for name, state in draws.items() if state.equal(others.get(name, state[:0]))]
        loop = located(self.settings.train)
        if fixed and first == other:
            raise InputError(
                f"{loop} seeds {fixed[0]} with a constant, so all its seeds give the same run. "
                "Leave that line out, or use run.seed in it."
            )
        if first[0] and start(trial.seed)[1] != first[0]:
            return [
                f"Warning: {loop} gave other weights when it was called again with the same seed, "
                "so its arms are not paired, and no run can be repeated. Seed each of its "
                "generators with run.seed."
            ]
        return []


class CommandProbe(LoopProbe):
    """It tries a command, for its first steps under two seeds."""

    settings: Any

    @property
    def code_key(self) -> list[object]:
        return [*super().code_key, *self.settings.given]

    def check(self, trial: Trial, needed: Mapping[str, str], *, is_timed: bool = False) -> Findings:
        settings = self.settings
        wanted = [*(event.measure for event in settings.events.awaited), *needed.values()]
        begun = Beginning.of(settings, *trial, None if is_timed else set(wanted))
        warnings = begun.check_measures(wanted)
        if begun.run.seedings:
            other = trial._replace(seed=trial.seed + 1)
            begun.check_seeding(Beginning.of(settings, *other, set(wanted)))
        return Findings(tuple(warnings), self._cost_of(begun) if is_timed else None)

    def cost(self, trial: Trial) -> Cost:
        return self._cost_of(Beginning.of(self.settings, *trial, None))

    def _cost_of(self, begun: Beginning) -> Cost:
        sizes = begun.run.weight_bytes, begun.row_bytes
        return Cost(begun.seconds_per_step, *sizes, unsaved=UNSAVED, logged=str(begun))


_PROBES: dict[Kind, type[Probe]] = {
    CLASSIFICATION: PartsProbe,
    LANGUAGE: LanguageProbe,
    LOOP: LoopProbe,
    COMMAND: CommandProbe,
}
_made: dict[int, Probe] = {}


def probe(settings: RunSettings) -> Probe:
    """One is kept for each object, since equal settings may be of code that was edited."""
    if (key := id(settings)) not in _made:
        _made[key] = _PROBES[settings.kind](
            copy.copy(settings)
        )  # so that the original can be freed
        weakref.finalize(settings, _made.pop, key)
    return _made[key]


def stand_ins(arms: Mapping[str, RunSettings]) -> dict[str, str]:
    """For each of a study's arms, name the one whose time and memory stand for its own."""
    return probe(next(iter(arms.values()))).stand_ins(arms) if arms else {}


def first_step(settings: Settings, device: torch.device, needed: Mapping[str, str] = {}) -> Learner:
    """Take a step, an evaluation and the measures. Return the learner that took them."""
    with repeatable(device), in_a_working_folder() if settings.own_parts else nullcontext():
        train, val = (part.to(device) for part in settings.data_of(0))
        rows = settings.task._examples_in(_TRIED_TOKENS)
        part_size = settings.micro_batch_size or settings.batch_size
        batch = train.take(slice(min(rows, settings.batch_size, part_size)))
        learner = Learner(settings, 0, device)
        if is_fresh := settings.task._has_fresh_batches:
            batch, first = learner.fresh_batch(batch.size), learner.fresh_batch(_TRIED_TOKENS)
        learner.step(batch, settings.lr)
        if is_fresh and first.inputs.equal(learner.fresh_batch(_TRIED_TOKENS).inputs):
            raise InputError(
                f"{located(settings.task.fresh_batch)} gives the same batch at every step. "  # type: ignore[attr-defined]
                "`seed` is the run's: draw from the global generators, which are seeded by step."
            )
        if _has_batch_of_one(settings) and batch.size > 1:
            _step_on_one(learner, batch.take(slice(1)))
        row = learner.own_measures(train, val) | learner.scores("train", batch)
        row |= learner.scores("val", val.take(slice(max(2, batch.size))))
        if settings.kind.can_grok:
            with torch.no_grad():
                outputs = learner.network.outputs(learner.weights, batch.inputs)
                learner.scoring.refuse_broadcasting(outputs, batch.targets)
        _require_logged(learner, row | learner.derived(row, val), needed)
        return learner


def _require_logged(learner: Learner, row: Row, needed: Mapping[str, str]) -> None:
    """Or else every run would train to the horizon, and count as censored."""
    settings = learner.settings
    wanted = {f"The event {name!r}": one.measure for name, one in settings.named_events.items()}
    if wanted := wanted | dict(needed):
        kappas = learner.network.kappa(learner.weights) if settings.has_kappa else {}
        logged = [*row, "objective", "weight_norm", *kappas]
        for whose, measure in wanted.items():
            if measure not in logged:
                problem = unknown("measure", measure, logged)
                raise InputError(f"{whose} needs a measure that is never logged. {problem}")


def _has_batch_of_one(settings: Settings) -> bool:
    """BatchNorm and `squeeze()` fail on that."""
    return not settings.task._has_fresh_batches and _leaves_one(
        settings, settings.batch_size, settings.micro_batch_size
    )


def _leaves_one(settings: Settings, batch_size: int, micro_batch_size: int | None) -> bool:
    examples = settings.task.train_size
    sizes = min(batch_size, examples), examples % batch_size
    return any(size % (micro_batch_size or math.inf) == 1 for size in sizes)


def _step_on_one(learner: Learner, example: Examples) -> None:
    settings = learner.settings
    try:
        learner.step(example, settings.lr)
    except Exception as error:
        size, micro = settings.batch_size, settings.micro_batch_size
        if _leaves_one(settings, size, None) or micro is None:
            larger = next(n for n in count(size) if not _leaves_one(settings, n, None))
            setting, way_out = f"batch_size={size}", f"batch_size={larger}"
        else:
            larger = next(n for n in count(micro) if not _leaves_one(settings, size, n))
            setting, way_out = f"micro_batch_size={micro}", f"micro_batch_size={larger}"
        refusal = InputError(
            f"With {settings.task.train_size:,} training examples, {setting} leaves a last batch "
            f"of one, on which the step fails ({type(error).__name__}: {error}). Try {way_out}."
        )
        refusal.__dict__.update(error.__dict__)
        raise refusal.with_traceback(error.__traceback__) from None


def _values_of(name: str, groups: list[dict[str, Any]]) -> list[Any]:
    """A scheduler keeps the rate that it started from as `initial_lr`."""
    values = [group.get(f"initial_{name}", group.get(name)) for group in groups]
    plain = (value.item() if isinstance(value, torch.Tensor) else value for value in values)
    return [as_stored(name, value) for value in plain if value is not None]


def _fastest(work: Callable[[], object]) -> float:
    """Repeat only what is quick, where the first call's overhead would show."""
    times: list[float] = []
    while len(times) < 4 and sum(times) < _ENOUGH_SECONDS:
        times.append(timeit.timeit(work, number=1))
    return min(times)
