"""Try an arm's code for a moment: for its mistakes, and for what training it will cost."""

import copy
import weakref
from collections.abc import Mapping

from groksweep.trainables.config.run_settings import RunSettings
from groksweep.trainables.probe.base import Cost, Findings, Probe, Trial
from groksweep.trainables.probe.command import CommandProbe
from groksweep.trainables.probe.loop import LoopProbe
from groksweep.trainables.probe.parts import LanguageProbe, PartsProbe
from groksweep.trainables.record.kinds import CLASSIFICATION, COMMAND, LANGUAGE, LOOP, Kind

__all__ = ["Cost", "Findings", "Trial", "probe", "stand_ins"]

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
        # It gets a copy, so that the original can be freed.
        _made[key] = _PROBES[settings.kind](copy.copy(settings))
        weakref.finalize(settings, _made.pop, key)
    return _made[key]


def stand_ins(arms: Mapping[str, RunSettings]) -> dict[str, str]:
    """For each of a study's arms, name the one whose time and memory stand for its own."""
    return probe(next(iter(arms.values()))).stand_ins(arms) if arms else {}
