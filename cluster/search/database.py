"""`optuna.db`: the judged candidates as an Optuna study per arm, for Optuna's own tools.

A trial is added whole, so however the search ends, none is left running.
"""

from itertools import takewhile
from pathlib import Path

import optuna

from groksweep.cluster.search.sampling import as_trial
from groksweep.cluster.tracking.client import sqlite_uri
from groksweep.trainables.record.search import SearchRecord

DATABASE = "optuna.db"


class Database:
    def __init__(self, folder: Path) -> None:
        self._file = folder / DATABASE
        self._studies: dict[str, optuna.Study] = {}
        self._storage: optuna.storages.RDBStorage | None = None

    def sync(self, search: SearchRecord) -> None:
        """A file that is damaged, or whose creation was cut short, is made anew."""
        try:
            self._sync(search)
        except Exception:
            self.close()
            for file in (self._file, self._file.with_name(f"{DATABASE}-journal")):
                file.unlink(missing_ok=True)
            self._sync(search)

    def close(self) -> None:
        if self._storage is not None:
            self._storage.remove_session()
            self._storage.engine.dispose()
        self._storage, self._studies = None, {}

    def _sync(self, search: SearchRecord) -> None:
        for arm, space in search.spaces.items():
            # In order, so that a trial's number is its candidate's.
            judged = takewhile(lambda candidate: candidate.state != "open", search.of(arm))
            wanted = [as_trial(space, candidate, search.sign) for candidate in judged]
            held = self._study(arm, search).get_trials(deepcopy=False)
            if [*map(_facts, held)] != [*map(_facts, wanted[: len(held)])]:
                optuna.delete_study(study_name=arm, storage=self._open())
                del self._studies[arm]
                held = []
            self._study(arm, search).add_trials(wanted[len(held) :])

    def _study(self, arm: str, search: SearchRecord) -> optuna.Study:
        if arm not in self._studies:
            self._studies[arm] = optuna.create_study(
                storage=self._open(),
                study_name=arm,
                direction="minimize" if search.sign > 0 else "maximize",
                load_if_exists=True,
            )
        return self._studies[arm]

    def _open(self) -> optuna.storages.RDBStorage:
        self._storage = self._storage or optuna.storages.RDBStorage(sqlite_uri(self._file))
        return self._storage


def _facts(trial: optuna.trial.FrozenTrial) -> tuple[object, ...]:
    return trial.state, trial.value, trial.user_attrs
