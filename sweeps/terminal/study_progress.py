"""Live progress of a sweep: a table on a terminal, and plain lines elsewhere."""

import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from rich.cells import cell_len
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from groksweep.analysis.words import count
from groksweep.cluster.execution.messages import News
from groksweep.cluster.machines.slots import Slots
from groksweep.cluster.storage.restart import Origin
from groksweep.cluster.storage.study_folder import RunState, by_arm
from groksweep.sweeps.terminal.output import console, table
from groksweep.sweeps.terminal.time_left import TimeLeft, in_words
from groksweep.trainables.record.kinds import CLASSIFICATION, Kind
from groksweep.trainables.record.progress import Outcome, Progress

if TYPE_CHECKING:
    from groksweep.analysis.inference.verdicts import Standing

_LINE_SECONDS = 10.0
_QUIET_SECONDS = 30.0
_REDRAW_SECONDS = 1.0
_PIPED_SIZE = 120, 24
_LINES_AROUND_THE_ARMS = 8


class Display:
    def __init__(self, kind: Kind = CLASSIFICATION, event: str = "grokked") -> None:
        """`event` heads the counts of the runs that have had the study's first."""
        self._kind, self._event = kind, event
        self.has_worked = False
        self._console = console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._states: dict[str, RunState] = {}
        self._running: dict[str, Progress] = {}
        self._behind: dict[str, Progress] = {}
        """Of the runs that train again what they have stored."""
        self._needless: set[str] = set()
        self._decided: set[str] = set()
        self._follow_up_tasks = 0
        self._device = "CPU"
        self._has_slots = True
        self._shown_at = time.monotonic()
        self._time_left = TimeLeft({}, time.monotonic())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._live.stop()
        if self._states:
            self._running, self._behind = {}, {}
            self.notice(self._line())

    def started(
        self, states: list[RunState], slots: Slots, at_once: int, to_train: Mapping[str, Origin]
    ) -> None:
        self.has_worked = True
        self._states = {state.run.run_id: state for state in states}
        self._device = slots.device_name
        self._behind = {run_id: one.progress for run_id, one in to_train.items() if one.obstacle}
        ages = {run_id: one.progress.age for run_id, one in to_train.items()}
        self._time_left = TimeLeft(ages, time.monotonic())
        if to_train:
            self.notice(self._opening(slots, at_once, to_train))
        else:
            self.notice(f"Nothing to train. Scoring stored snapshots, {max(1, at_once)} at a time.")
        self._shown_at = time.monotonic()
        if self._console.is_terminal:
            self._live.start()

    def looked(self, standing: "Standing", needless: list[str]) -> None:
        """Tune's thread calls this."""
        self._needless = self._needless | set(needless)
        for arm, one in standing.decisions.items():
            if arm not in self._decided:
                self.notice(f"{arm} against {one.against}, after {one.seeds} seeds: {one.verdict}.")
        self._decided.update(standing.decisions)
        if standing.next_look:
            self.notice(
                f"Until decided: the next look is at {standing.next_look} seeds, of at most "
                f"{standing.looks[-1]}. The counts and the time left are for all of those."
            )

    def update(self, news: News) -> None:
        for notice in news.notices:
            self.notice(notice)
        if not self.has_worked:
            self._count_runs(news)
            return
        states = (self._states | news.changed).items()
        self._states = {run_id: state for run_id, state in states if run_id not in self._needless}
        for run_id, state in news.changed.items():
            if state.outcome.finished:
                self._behind.pop(run_id, None)
        self._running = {key: one for key, one in news.running.items() if key in self._states}
        self._follow_up_tasks = news.follow_up_tasks
        self._note_slots(news.slots != 0)
        now = time.monotonic()
        active = [
            self._states[key] for key in {*news.changed, *self._running} & self._states.keys()
        ]
        at_once = max(news.slots or 1, len(self._running))
        self._time_left.note(now, [(one, self._progress(one)) for one in active], at_once)
        is_live = self._console.is_terminal
        if now - self._shown_at >= (_REDRAW_SECONDS if is_live else _LINE_SECONDS):
            self._shown_at = now
            if is_live:
                with suppress(OSError):
                    self._live.update(self._panel(), refresh=True)
            else:
                self.notice(self._line())

    def notice(self, text: str) -> None:
        with suppress(OSError):  # a closed terminal must not keep the runs from being saved
            self._console.print(text, soft_wrap=True)

    def _count_runs(self, news: News) -> None:
        """All that can be said of a search, whose runs are not known in advance."""
        if time.monotonic() - self._shown_at >= _QUIET_SECONDS:
            self._shown_at = time.monotonic()
            waiting = ", and no node that is up can take one" if news.slots == 0 else ""
            self.notice(f"{count(len(news.running), 'run')} training{waiting}")

    def _opening(self, slots: Slots, at_once: int, to_train: Mapping[str, Origin]) -> str:
        text = f"Training {len(to_train):,} of {count(len(self._states), 'run')}, "
        if slots.pack_width > 1:
            text += "in packs, "
        text += f"{min(at_once, len(to_train))} at a time" if at_once else "as nodes come up,"
        text += f" on the {self._device}"
        if resumed := sum(one.commit is not None for one in to_train.values()):
            text += f"; resuming {resumed:,} from a checkpoint"
        if again := sum(one.commit is None and bool(one.obstacle) for one in to_train.values()):
            text += f"; starting {again:,} again"
        # It may be the folder's, or a longer arm's, and so not what the command says.
        horizons = [self._states[run_id].run.stop.horizon for run_id in to_train]
        least, most = min(horizons), max(horizons)
        span = f"{most:,}" if least == most else f"{least:,} to {most:,}, by arm"
        return f"{text}. The horizon is {self._kind.unit} {span}."

    def _note_slots(self, has_slots: bool) -> None:
        is_pending = (state.outcome is Outcome.PENDING for state in self._states.values())
        if self._has_slots and not has_slots and any(is_pending):
            instead = (
                " To train on CPUs instead, use --device cpu." if self._device == "GPU" else ""
            )
            self.notice(
                f"Waiting for a {self._device}: no node that is up offers one. Ray has the "
                f"request, and `ray status` shows what its autoscaler does about it.{instead}"
            )
        self._has_slots = has_slots

    def _line(self) -> str:
        """The most telling form that fits the terminal."""
        states, details = list(self._states.values()), []
        if not self._kind.can_grok:
            running = [s for s in states if s.run.run_id in self._running]
            each = [f"{state.run.arm} {self._activity(state)}" for state in running]
            details = [" | ".join(each[:shown]) for shown in range(len(each), 0, -1)]
        elif self._is_timed:
            arms = by_arm(states).items()
            each = [f"{arm} {self._grokked(own)}/{len(own)}" for arm, own in arms]
            totals = ", ".join(each), f"{self._grokked(states)}/{len(states)}"
            details = [f"{self._event}: {text}" for text in totals]
        headline, width = self._headline(), shutil.get_terminal_size(_PIPED_SIZE).columns
        lines = (f"{headline} | {detail}" for detail in details)
        return next((line for line in lines if cell_len(line) <= width), headline)

    def _panel(self) -> Group:
        """Of more arms than the terminal has lines for, it shows those that are training."""
        arms = by_arm(self._states.values())
        done = [state.outcome.finished for state in self._states.values()]
        training = {self._states[run_id].run.arm for run_id in self._running}
        room = max(1, self._console.height - _LINES_AROUND_THE_ARMS)
        shown = set(sorted(arms, key=lambda arm: arm not in training)[:room])
        rows = [
            (
                arm,
                f"{sum(state.outcome.finished for state in states)}/{len(states)}",
                self._grokked(states) if self._kind.can_grok else self._best_perplexity(states),
                "  ".join(self._activity(s) for s in states if s.run.run_id in self._running),
            )
            for arm, states in arms.items()
            if arm in shown
        ]
        if hidden := len(arms) - len(shown):
            rows.append((f"and {hidden:,} more", "", "", ""))
        result = self._event if self._kind.can_grok else "best perplexity"
        by_row = table(("arm", "done", result, "training now"), rows)
        if self._kind.can_grok and not self._is_timed:
            del by_row.columns[2]
        last = by_row.columns[-1]
        last.justify, last.no_wrap, last.overflow = "left", True, "ellipsis"
        last.max_width = max(12, self._console.width // 2)
        bar = ProgressBar(total=len(done), completed=sum(done), width=min(60, self._console.width))
        return Group(Text(self._headline()), bar, Text(), by_row)

    def _activity(self, state: RunState) -> str:
        progress = self._progress(state)
        text = f"seed {state.run.seed}: {progress.position}"
        if self._kind.can_grok:
            return text if progress.val_accuracy is None else f"{text}, {progress.val_accuracy:.0%}"
        return f"{text}, perplexity {progress.perplexity:,.1f}" if progress.perplexity else text

    def _headline(self) -> str:
        outcomes = [state.outcome for state in self._states.values()]
        done, crashed = sum(o.finished for o in outcomes), outcomes.count(Outcome.CRASHED)
        waiting = len(outcomes) - done - crashed - len(self._running)
        parts = [
            f"{done}/{len(outcomes)} done",
            f"{len(self._running)} running",
            f"{waiting} waiting",
        ]
        if waiting and not self._has_slots:
            parts[-1] += f" for a {self._device}"
        if crashed:
            parts.append(f"{crashed} crashed")
        if self._follow_up_tasks:
            parts.append(f"{count(self._follow_up_tasks, 'follow-up task')} to go")
        progress = {run_id: self._progress(state) for run_id, state in self._states.items()}
        if self._running and (limits := self._time_left.limits(self._states.values(), progress)):
            parts.append(in_words(*limits))
        return ", ".join(parts)

    @property
    def _is_timed(self) -> bool:
        return any(state.start.sightings for state in self._states.values())

    def _grokked(self, states: list[RunState]) -> int:
        return sum(self._progress(state).grok_epoch is not None for state in states)

    def _best_perplexity(self, states: list[RunState]) -> str:
        bests = [best for state in states if (best := self._progress(state).best_perplexity)]
        return f"{min(bests):,.1f}" if bests else ""

    def _progress(self, state: RunState) -> Progress:
        run_id = state.run.run_id
        return self._running.get(run_id) or self._behind.get(run_id, state.progress)
