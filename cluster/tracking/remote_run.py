"""One run in MLflow, and the tags that say whose it is and how much it holds."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Metric, Run, ViewType

from groksweep.cluster.storage.history_file import Prefix
from groksweep.cluster.tracking.bulk_metrics import Point
from groksweep.cluster.tracking.client import RUN_ID

OWNER = "groksweep.folder"
"""On a server: the id of the folder that writes the run."""
SENDING = "groksweep.history_sending"
"""The `Extent` that MLflow may hold. Set before metrics are written."""
SENT = "groksweep.history_sent"
"""The `Extent` that MLflow holds, if it equals `SENDING`. Set after they are written."""
CORRECTIONS = "groksweep.corrections"
"""On a server: how often points were overruled."""


@dataclass(frozen=True)
class Extent:
    history: Prefix
    conclusions: str | None
    """As in `RunPoints`. None if unknown."""

    def __str__(self) -> str:
        return f"{self.history.size}:{self.history.crc32}:{self.conclusions}"

    @classmethod
    def parse(cls, tag: str | None) -> "Extent":
        size, crc32, *rest = (tag or "0:0").split(":")
        return cls(Prefix(int(size), int(crc32)), rest[0] if rest else None)


@dataclass
class Remote:
    id: str
    start_time: int
    status: str
    tags: dict[str, str]
    artifact_uri: str
    is_deleted: bool
    end_time: int | None = None

    @classmethod
    def of(cls, run: Run) -> "Remote":
        info, tags = run.info, dict(run.data.tags)
        is_deleted = info.lifecycle_stage == "deleted"
        facts = info.run_id, info.start_time, info.status, tags, info.artifact_uri
        return cls(*facts, is_deleted, info.end_time)

    @property
    def corrections(self) -> int:
        return int(self.tags.get(CORRECTIONS, 0))

    @property
    def sending(self) -> Extent:
        return Extent.parse(self.tags.get(SENDING))

    def metrics(self, points: Iterable[Point]) -> list[Metric]:
        # MLflow skips a repeated point only if its timestamp is the same too.
        # It stores infinity as 1.8e308, which would wreck every chart.
        start = self.start_time + self.corrections
        return [
            Metric(name, value if math.isfinite(value) else math.nan, start + step, step)
            for name, value, step in points
        ]

    def wrote(self, metric: Metric) -> bool:
        """Tell our points from a user's, whose timestamps are the clock's."""
        return bool(0 <= metric.timestamp - self.start_time - metric.step <= self.corrections)


def runs_in(client: MlflowClient, experiment_id: str) -> Iterator[Remote]:
    """Yield those that some folder wrote, the trash included, oldest first."""
    order, token = ["attributes.start_time ASC"], None
    while True:
        page = client.search_runs(
            [experiment_id],
            run_view_type=ViewType.ALL,
            max_results=200,
            order_by=order,
            page_token=token,
        )
        yield from (Remote.of(run) for run in page if RUN_ID in run.data.tags)
        if not (token := page.token):
            return
