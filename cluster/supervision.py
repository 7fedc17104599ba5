"""The driver's loop while Ray works: pass the store's news on, and start follow-ups."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray

from cluster.errors import SweepError
from cluster.follow_ups.folder import FollowUpFolder
from cluster.follow_ups.queue import FollowUpQueue
from cluster.machines import Slots
from cluster.nodes import Nodes
from cluster.record import RunRecord
from cluster.signals import on_signal
from cluster.store import News
from cluster.study_folder import RunState
from cluster.tuning import Tuning
from trainables.progress import Outcome

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 25.0
"""How long workers get to commit after a signal. Schedulers commonly kill after 30 seconds."""
_SILENCE_POLLS = 240
_SLOTS_PER_FOLLOW_UP = 8


@dataclass
class Supervision:
    store: Any
    tuning: Tuning
    follow_ups: FollowUpQueue
    state_of: Callable[[RunRecord], RunState]
    follow_ups_of: Callable[[RunState], list[FollowUpFolder]]
    nodes: Nodes
    slots: Slots
    untrained: dict[str, RunRecord]
    """The runs that still need a slot, by id."""
    tell: Callable[[News], None]
    _signalled_at: list[float] = field(default_factory=list)

    def run(self) -> None:
        """Go on until all is done, the disk fails or a signal comes."""
        with on_signal(lambda: self._signalled_at.append(time.monotonic())):
            self.tuning.start()
            try:
                self._work_while(self.tuning.is_alive)
                for run_id, reason in self.tuning.errors.items():
                    self.store.give_up.remote(run_id, reason)
                # A store that was restarted has lost the news that it had not passed on.
                for run in list(self.untrained.values()):
                    self._release(self.state_of(run))
                self._work_while(lambda: self.tuning.failure is None and bool(self.follow_ups))
                if self.tuning.failure is not None:
                    raise _ray_failed(self.tuning.failure)
            finally:
                self.tuning.stop()
                self.tuning.join(3)

    def _work_while(self, has_work: Callable[[], bool]) -> None:
        while not self._signalled_at:
            # Asked before the news, which then holds all that the work has brought.
            had_work = has_work()
            self.nodes.update()
            if fatal := self._relay().fatal:
                raise SweepError(fatal)
            if not (had_work or has_work()):
                return
            if not self.follow_ups.advance(self._follow_ups_at_once(), _POLL_SECONDS):
                self.tuning.join(_POLL_SECONDS)
        self._wind_down()

    def _follow_ups_at_once(self) -> int:
        """One slot in eight is shared with training, and every idle slot is used."""
        slots = self.slots.on(self.nodes.alive)
        return max(1, slots // _SLOTS_PER_FOLLOW_UP, slots - len(self.untrained))

    def _wind_down(self) -> None:
        self.follow_ups.cancel()
        notices = ["Stopping: saving the running runs. Ctrl-C again skips that."]
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._relay(notices).running and not self._out_of_patience(deadline):
            notices = []
            time.sleep(_POLL_SECONDS)
        raise KeyboardInterrupt

    def _out_of_patience(self, deadline: float) -> bool:
        first, last = self._signalled_at[0], self._signalled_at[-1]
        # Signals within a moment are one request: `timeout` signals its child, then its group.
        return last - first > 0.3 or time.monotonic() > deadline

    def _relay(self, notices: list[str] | None = None) -> News:
        news = self._ask_for_news()
        for run_id, state in news.changed.items():
            if run_id in self.untrained and state.outcome is not Outcome.PENDING:
                self._release(state)
        news.notices += notices or []
        news.follow_up_tasks = len(self.follow_ups)
        news.slots = self.slots.on(self.nodes.alive)
        self.tell(news)
        return news

    def _release(self, state: RunState) -> None:
        del self.untrained[state.run.run_id]
        self.follow_ups.add(self.follow_ups_of(state))

    def _ask_for_news(self) -> News:
        answer = self.store.news.remote(bool(self._signalled_at))
        # Counted in polls, not by the clock, which jumps when a laptop wakes up.
        for _ in range(_SILENCE_POLLS):
            try:
                news: News = ray.get(answer, timeout=0.5)
                return news
            except ray.exceptions.GetTimeoutError:
                continue
            except ray.exceptions.RayError as error:
                raise _ray_failed(error) from None
        raise _ray_failed("it has not answered for two minutes")


def _ray_failed(cause: object) -> SweepError:
    reason = str(cause).strip().split("\n")[0].rstrip(".")
    return SweepError(
        f"Ray failed: {reason}. What was stored is whole. Run the same command again to go on."
    )
