"""The progress line, on sweeps that are simulated second by second."""

import random
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from groksweep.cluster.execution.messages import News
from groksweep.cluster.machines.slots import Slots
from groksweep.cluster.storage.study_folder import RunState
from groksweep.sweeps.terminal import study_progress
from groksweep.sweeps.terminal.output import console
from groksweep.sweeps.terminal.report import print_report
from groksweep.trainables.record.events import Events
from groksweep.trainables.record.progress import Outcome, Progress, Stop, outcome
from groksweep.trainables.record.study import RunRecord

START = Progress.of("epoch", Events.of({}, 0.99))
NEVER = 10**9
WORLDS = {
    # By arm: the usual grok epoch, and the seconds of an epoch. Then the horizon.
    "all grok": ([(300, 0.03), (200, 0.03), (500, 0.03)], 5_000),
    "none groks": ([(NEVER, 0.02)] * 3, 1_000),
    "one arm never groks": ([(200, 0.03), (300, 0.03), (NEVER, 0.03)], 1_500),
    "one arm is slow": ([(300, 0.01), (300, 0.1)], 2_000),
    "many short runs": ([(120, 0.002)] * 35, 300),
}
SECONDS = {"s": 1, "min": 60, "h": 3600}


def simulated(monkeypatch, arms, horizon, seeds=10, slots=2):
    """Yield the display once a second. A run's first 100 epochs take three times as long."""
    draws, clock = random.Random(0), SimpleNamespace(now=0)
    monkeypatch.setattr(study_progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    states, plans = {}, {}
    for seed in range(seeds):
        for place, (usual, pace) in enumerate(arms):
            run = RunRecord(f"{place}/{seed}", f"weight_decay={place}", seed, Stop(horizon))
            states[run.run_id] = RunState(run, None, Outcome.PENDING, START)
            plans[run.run_id] = round(usual * draws.lognormvariate(0, 0.3)), pace
    display, waiting, workers = study_progress.Display(), list(states), [None] * slots
    display.notice = lambda text: None
    display.started(list(states.values()), Slots("cpu"), slots, {})
    while waiting or any(workers):
        news = News(slots=slots)
        for place in range(slots):
            seconds = 1.0
            while seconds > 0 and (workers[place] or waiting):
                run_id, progress = workers[place] or (waiting.pop(0), START)
                (groks_at, pace), age = plans[run_id], progress.age + 1
                row = {"epoch": age, "step": age, "val_accuracy": float(age >= groks_at)}
                workers[place] = run_id, (progress := progress.after(row))
                seconds -= pace * (3 if age <= 100 else 1)
                if (ending := outcome(progress, Stop(horizon), crashed=False)).finished:
                    news.changed[run_id] = replace(states[run_id], outcome=ending, start=progress)
                    workers[place] = None
        news.running, clock.now = dict(filter(None, workers)), clock.now + 1
        display.update(news)
        yield display


@pytest.mark.parametrize("world", WORLDS)
def test_after_a_minute_the_time_left_is_right_within_a_factor_of_two(monkeypatch, world):
    lines = [display._headline() for display in simulated(monkeypatch, *WORLDS[world])]
    guesses = 0
    for second, line in list(enumerate(lines))[60:-20]:
        said = [float(n) * SECONDS[unit] for n, unit in re.findall(r"([\d.]+) (s|min|h)\b", line)]
        assert min(said) / 2 <= len(lines) - second <= 2 * max(said), (second, line)
        guesses += len(said) == 1
    assert guesses > 0.8 * (len(lines) - 80) > 0


@pytest.mark.parametrize(("arms", "has_each_arm"), [(2, True), (25, False)])
def test_the_line_and_the_table_fit_the_terminal(monkeypatch, arms, has_each_arm):
    monkeypatch.setenv("COLUMNS", "120")
    for _, display in zip(
        range(60), simulated(monkeypatch, [(150, 0.01)] * arms, 300), strict=False
    ):
        assert len(display._line()) <= 120
    assert ("weight_decay=1 " in display._line()) == has_each_arm
    assert "grokked: " in display._line()
    display._console = screen = console()
    screen.size = 80, 20
    assert len(screen.render_lines(display._panel())) <= 20


def test_a_table_that_is_cut_keeps_the_control_and_the_verdicts(capsys):
    verdicts = ["not enough evidence"] * 20 + ["sooner", "control", "same timing"]
    rows = [[f"arm{place}", verdict] for place, verdict in enumerate(verdicts)]
    summary = {"title": "", "header": ["arm", "verdict"], "rows": rows, "references": []}
    texts = {"name": "", "description": "", "design": "", "findings": [], "cautions": []}
    print_report(texts | {"summary": summary}, None)
    shown = re.findall(r"arm(\d+)|and (\d+) more", capsys.readouterr().out)
    assert [int(arm or more) for arm, more in shown] == [*range(9), 20, 21, 22, 11]
