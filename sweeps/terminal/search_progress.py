"""Progress of a search: a line for each candidate that has been judged."""

import time
from contextlib import suppress

from groksweep.analysis.words import count
from groksweep.cluster.execution.store import News
from groksweep.cluster.machines.slots import Slots
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.terminal.output import tell
from groksweep.trainables.record.search import Candidate, SearchRecord

_QUIET_SECONDS = 30.0


class SearchDisplay:
    def __init__(self, folder: StudyFolder, unit: str) -> None:
        self._folder, self._unit = folder, unit
        self._search: SearchRecord | None = None
        self._spoke_at = time.monotonic()

    def started(self, slots: Slots, at_once: int) -> None:
        assert self._search is not None
        search, device = self._search, "GPU" if slots.device == "cuda" else "CPU"
        pace = f"{count(at_once, 'run')} at a time" if at_once else "As nodes come up, runs"
        self.notice(
            f"Searching in {self._folder.name}: {count(search.trials, 'candidate')} per arm, each "
            f"on {count(len(search.seeds), 'seed')}. {pace} on the {device}."
        )

    def advanced(self, search: SearchRecord) -> None:
        before, self._search = self._search, search
        earlier = (before or search).by_name
        for candidate in search.candidates:
            if candidate.state != "open" and candidate != earlier.get(candidate.name):
                self.notice(_verdict(search, candidate, self._unit))

    def update(self, news: News) -> None:
        for notice in news.notices:
            self.notice(notice)
        if self._search and time.monotonic() - self._spoke_at >= _QUIET_SECONDS:
            judged = sum(candidate.state != "open" for candidate in self._search.candidates)
            waiting = ", and no node that is up can take one" if news.slots == 0 else ""
            training = count(len(news.running), "run")
            self.notice(f"{count(judged, 'candidate')} judged, {training} training{waiting}")

    def notice(self, text: str) -> None:
        self._spoke_at = time.monotonic()
        with suppress(OSError):  # a closed terminal must not keep the runs from being saved
            tell(text)


def _verdict(search: SearchRecord, candidate: Candidate, unit: str) -> str:
    values = " ".join(f"{name}={value}" for name, value in candidate.values.items())
    if candidate.state != "complete":
        result = f"pruned at {unit} {candidate.pause}" if candidate.state == "pruned" else "crashed"
    else:
        result = f"{candidate.grokked} of {len(search.seeds)} grokked"
        if candidate.objective is not None:
            measure = "mean time" if search.objective == "time" else "κ"
            result += f", {measure} {candidate.objective:.4g}"
            if search.winner(candidate.arm) == candidate:
                result += ", the best so far"
    return f"{candidate.name} ({values or 'as it is'}): {result}"
