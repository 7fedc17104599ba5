"""What the store has to tell the user, kept until the driver asks."""

from groksweep.cluster.storage.restart import Origin
from groksweep.trainables.record.checkpoint import Summary
from groksweep.trainables.record.study import RunRecord

_OTHER_BITS = "so its bits may differ from those of an unbroken run."


class Notices:
    def __init__(self) -> None:
        self._waiting: list[str] = []
        self._told: set[str] = set()

    def take(self) -> list[str]:
        waiting, self._waiting = self._waiting, []
        return waiting

    def add(self, text: str) -> None:
        self._waiting.append(text)

    def once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self.add(text)

    def of_a_fallback(self, run: RunRecord, origin: Origin) -> None:
        """Say why the run does not go on from its latest commit, if that is so."""
        if not origin.obstacle or origin.is_in_restart or origin.unsaved in self._told:
            return
        how = f"falls back to {origin.progress.position}" if origin.commit else "starts again"
        text = (
            f"{run.name} {how}: {origin.obstacle}. What it has stored stays until the new record "
            "has passed it."
        )
        if origin.unsaved:  # a search would otherwise say this of every run at every pause
            self._told.add(origin.unsaved)
            text += " The same goes for every run that keeps this state."
        self.once(text)

    def of_numerics(self, run: RunRecord, before: int, now: int) -> None:
        if before != now:
            self.once(
                f"{run.name} goes on from numerics version {before} with {now}, {_OTHER_BITS}"
            )

    def of_a_move(self, run: RunRecord, before: Summary, now: Summary) -> None:
        old, new = machine_of(before), machine_of(now)
        if old != new:
            self.add(f"{run.name} moved from ({old}) to ({new}), {_OTHER_BITS}")
        elif before.conditions.keys() > now.conditions.keys():
            self.once("Some runs have left their packs, so their bits may differ.")


def machine_of(summary: Summary) -> str:
    return f"{summary.conditions['torch']}, {summary.conditions['processor']}"
