"""Find the fastest way to train a kind of run that gives the results of the plainest.

A user's code is tried in a pack, against its runs alone. On a GPU all code is tried, built-in
parts too, against the CPU.
"""

import io
import os
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace

import torch

from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.config.settings import Settings
from groksweep.trainables.errors import MachineError
from groksweep.trainables.models.transformer import Transformer
from groksweep.trainables.numerics.determinism import repeatable
from groksweep.trainables.own_code.user_code import Ownership, described, users_place
from groksweep.trainables.own_code.working_folder import throwaway
from groksweep.trainables.packs.agreement import DisagreementError, OnTheCpu, require_as_alone
from groksweep.trainables.packs.cuda_graph import is_out_of_memory
from groksweep.trainables.packs.fused_hooks import UnfusableError
from groksweep.trainables.packs.fusion_modes import (
    FusionMode,
    digest_of,
    epoch_alone,
    pack_key,
    possible_modes,
    shared_own_parts,
)
from groksweep.trainables.packs.samples import require_alike, trained_alone, trained_in_a_pack
from groksweep.trainables.regularizers.built_in import Baseline

TRUST_GPU = "GROKSWEEP_TRUST_GPU"
"""Set to 1, it leaves out the comparison with the CPU."""

_CAUSES = {
    "data-dependent control flow": "branches on a tensor, or on context.step or context.lr",
    ".item()": "reads a tensor, or context.step or context.lr, as a Python number",
    "unhashable type: '_Number'": "looks context.step up in a set or a dict",
    "randomness": "draws from torch's global generator, as dropout does",
}

_CPU = torch.device("cpu")
_found: dict[object, FusionMode] = {}


def fusion_mode_of(settings: RunSettings, device: torch.device = _CPU) -> FusionMode:
    """The best that passes its trial. Each kind of run is tried once in a process.

    Raises:
        MachineError: if not even a run alone does on the GPU what it does on the CPU.
    """
    modes = possible_modes(settings)
    if not isinstance(settings, Settings):
        settings = Settings()  # a loop draws as it likes, so a built-in run stands in for it
    parts = shared_own_parts(settings, modes[0]) if len(modes) > 1 else []
    is_compared = device.type == "cuda" and os.environ.get(TRUST_GPU) != "1"
    if not (parts or is_compared):
        return modes[0]
    code = digest_of(parts, Ownership(settings.own_parts))
    key = modes[0], _kind_of(settings, modes[0]), code, device.type, device.index or 0, is_compared
    if key not in _found:
        folder = throwaway() if settings.own_parts else nullcontext()
        with folder, repeatable(device, settings.threads), redirect_stdout(io.StringIO()):
            trial = _Trial(_tamed(settings), device, shares_own_code=bool(parts))
            _found[key] = trial.checked(modes) if is_compared else trial.first_sound(modes)
    return _found[key]


def check_gpu(settings: RunSettings, device: torch.device) -> str | None:
    """Try the GPU for this kind of run, once. Return what the user should be told."""
    if device.type != "cuda":
        return None
    mode, name = fusion_mode_of(settings, device), torch.cuda.get_device_name(device)
    if mode.not_compared:
        return f"Some runs use {name} unchecked, as they fail on the CPU: {mode.not_compared}"
    if mode.reason != possible_modes(settings)[0].reason:
        return f"On {name}, some runs train {mode}."
    return None


class _Trial:
    def __init__(self, settings: Settings, device: torch.device, *, shares_own_code: bool) -> None:
        self._settings, self._device, self._shares_own_code = settings, device, shares_own_code
        self._on_the_cpu: OnTheCpu | None = None

    def checked(self, modes: list[FusionMode]) -> FusionMode:
        """A run alone comes first: a pack leaves some epochs and measures to its runs."""
        try:
            self._on_the_cpu = OnTheCpu(self._settings)
        except Exception as error:  # own code may need a GPU, or have a fault for its run to show
            return replace(self.first_sound(modes), not_compared=_cause(error))
        try:
            self._on_the_cpu.require_the_same(trained_alone(self._settings, self._device))
            return self.first_sound(modes)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise MachineError(
                f"{torch.cuda.get_device_name(self._device)} does not train this run as the CPU "
                f"does: {_cause(error).rstrip('.')}. Use --device cpu, or another GPU or build of "
                f"torch. If your code is meant to differ on a GPU, set {TRUST_GPU}=1."
            ) from error

    def first_sound(self, modes: list[FusionMode]) -> FusionMode:
        *fused, alone = modes
        if self._device.type == "cuda":
            fused = [one for mode in fused for one in (mode, replace(mode, is_eager=True))]
        reason = modes[0].reason
        for mode in fused:
            try:
                return replace(self._tried(mode), reason=reason)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                reason = _cause(error)
        return replace(alone, reason=reason)

    def _tried(self, mode: FusionMode) -> FusionMode:
        if self._shares_own_code:
            exact = _without_rounding(self._settings)
            alone = trained_alone(exact, self._device)
            packed, mode = trained_in_a_pack(exact, self._device, mode)
            require_as_alone(packed, alone)
            require_alike(mode.code, mode, [sample.learner for sample in alone])
        if self._on_the_cpu is not None:
            packed, mode = trained_in_a_pack(self._settings, self._device, mode)
            self._on_the_cpu.require_the_same(packed)
        return mode


def _kind_of(settings: Settings, mode: FusionMode) -> str:
    """What decides which code a trial runs, and on which shapes."""
    parts = settings.task, settings.model, settings.regularizer, settings.optimizer
    classes = [type(part).__qualname__ for part in parts]
    shared = pack_key(settings, mode) or (settings.model, settings.scoring.is_usual, settings.tf32)
    return repr((shared, classes, settings.task, settings.has_kappa))


def _tamed(settings: Settings) -> Settings:
    """One trial stands for all learning rates, so its weights must move, and not blow up.

    With a small ε, Adam's first steps are the signs of the gradients, which rounding can turn.
    """
    lr, eps = min(max(settings.lr, 1e-3), 1e-2), max(settings.eps, 1e-3)
    regularizer = settings.regularizer if epoch_alone(settings) is None else Baseline()
    return replace(settings, lr=lr, eps=eps, regularizer=regularizer)


def _without_rounding(settings: Settings) -> Settings:
    """Or with less of it, so that it does not pass for a difference."""
    model = settings.model
    if isinstance(model, Transformer) and model.precision == "bfloat16":
        model = replace(model, precision="float32")
    return replace(settings, model=model, tf32=False)


def _cause(error: Exception) -> str:
    if isinstance(error, UnfusableError | DisagreementError):
        return str(error)
    for words, cause in _CAUSES.items():
        if words in str(error):
            return f"{users_place(error) or 'the code'} {cause}"
    return described(error).partition("\n")[0][:200]
