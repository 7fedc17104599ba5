"""The driver's loop while Ray works: pass the store's news on, and start follow-ups."""

import time
from collections.abc import Callable

import ray

from groksweep.cluster.errors import OutOfTimeError, SweepError
from groksweep.cluster.execution.follow_up_queue import FollowUpQueue
from groksweep.cluster.execution.messages import News
from groksweep.cluster.execution.ray_tune import TuneThread
from groksweep.cluster.execution.worker_pool import WorkerPool
from groksweep.cluster.machines.process import on_signal

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 25.0
"""How long workers get to commit after a signal. Schedulers commonly kill after 30 seconds."""
_CLEANUP_SECONDS = 8.0
"""Tune waits up to six for a busy worker, and must not call Ray once that is shut down."""
_SILENCE_POLLS = 240


class Supervision:
    def __init__(
        self,
        pool: WorkerPool,
        tuning: TuneThread,
        follow_ups: FollowUpQueue,
        tell: Callable[[News], None],
    ) -> None:
        self._pool, self._tuning, self._follow_ups, self._tell = pool, tuning, follow_ups, tell
        self._signalled_at: list[float] = []

    def run(self) -> None:
        """Go on until all is done, the disk fails or a signal comes."""
        tuning = self._tuning
        with on_signal(lambda: self._signalled_at.append(time.monotonic())):
            tuning.start()
            try:
                self._work_while(tuning.is_alive)
                for run_id, reason in tuning.errors.items():
                    self._pool.store.give_up.remote(run_id, reason)
                self._follow_ups.stop_awaiting()
                self._work_while(lambda: tuning.failure is None and bool(self._follow_ups))
                if tuning.failure is not None:
                    raise _ray_failed(tuning.failure)
            finally:
                tuning.stop()
                tuning.join(_CLEANUP_SECONDS)

    def _work_while(self, has_work: Callable[[], bool]) -> None:
        while not self._signalled_at:
            if time.monotonic() >= self._pool.deadline:
                self._signalled_at.append(time.monotonic())
                self._wind_down(
                    OutOfTimeError("The time is up. Run the same command again to go on.")
                )
            # Asked before the news, which then holds all that the work has brought.
            had_work = has_work()
            self._pool.nodes.update()
            is_waiting = self._tuning.is_alive() and not self._pool.slots_up
            if fatal := self._relay(self._pool.nodes.note_wait(is_waiting=is_waiting)).fatal:
                raise SweepError(fatal)
            if not (had_work or has_work()):
                return
            if not self._follow_ups.advance(self._pool.slots_up, _POLL_SECONDS):
                self._tuning.join(_POLL_SECONDS)
        self._wind_down(KeyboardInterrupt())

    def _wind_down(self, ending: BaseException) -> None:
        self._follow_ups.cancel()
        notices = ["Stopping: saving the running runs. Ctrl-C again skips that."]
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._relay(notices).running and not self._out_of_patience(deadline):
            notices = []
            time.sleep(_POLL_SECONDS)
        raise ending

    def _out_of_patience(self, deadline: float) -> bool:
        first, last = self._signalled_at[0], self._signalled_at[-1]
        # Signals within a moment are one request: `timeout` signals its child, then its group.
        return last - first > 0.3 or time.monotonic() > deadline

    def _relay(self, notices: list[str]) -> News:
        news = self._ask_for_news()
        self._follow_ups.update(news.changed.values())
        news.notices += notices
        news.follow_up_tasks = len(self._follow_ups)
        news.slots = self._pool.slots_up
        self._tell(news)
        return news

    def _ask_for_news(self) -> News:
        answer = self._pool.store.news.remote(bool(self._signalled_at))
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
