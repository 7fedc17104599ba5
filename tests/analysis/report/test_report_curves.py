"""The lines of the report's figures, from stored histories with planted spikes."""

from dataclasses import replace

import numpy as np
import pytest

from groksweep.analysis.report.figures import canvas
from groksweep.cluster.storage.run_folder import RunFolder
from groksweep.cluster.storage.study_folder import StudyFolder
from groksweep.sweeps.design.study import Arm
from groksweep.sweeps.reporting.writing import current_report
from tests.tiny import history, tiny_study, train

ENDS = (1234, 1257, 1290)
EPOCHS = np.arange(max(ENDS) + 1)


def own(model, train, val):
    return 0.0


def planted(seed):
    """Each run collapses once alone, at nearby epochs, and two of the three do so together."""
    values = 0.5 + EPOCHS / 4000 + seed / 100
    values[1040 + seed] = 0.1
    values[1150] = 0.2 if seed else values[1150]
    return values[: ENDS[seed] + 1]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """By the y label or title of a plot, its thin lines and its thick one; and the final κs."""
    folder = train(
        tmp_path_factory.mktemp("r"), tiny_study(Arm("a", measures=[own]), seeds=range(3))
    )
    states, stored, plots = [], {}, {}
    for state in folder.states(folder.read()):
        first, end = history(folder, state)[0], ENDS[state.run.seed]
        rest = {name: value for name, value in first.items() if "kappa" not in name}
        rows = [
            (rest if epoch % 100 else first)
            | {"epoch": epoch, "step": epoch, "val_accuracy": value, "own": value}
            for epoch, value in enumerate(planted(state.run.seed))
        ]
        stored[state.run.run_id] = rows
        progress = replace(state.progress, epoch=end, step=end)
        summary = replace(state.commit.summary, progress=progress)
        states.append(replace(state, commit=replace(state.commit, summary=summary)))

    def look(figure, *arguments, **options):
        for plot in (plot for plot in figure.axes if plot.collections and plot.lines):
            thin = getattr(plot.collections[0], "get_segments", list)()
            plots[plot.get_ylabel() or plot.get_title()] = thin, plot.lines[0].get_xydata()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(canvas.Figure, "savefig", look)
        patch.setattr(StudyFolder, "states", lambda self, record: states)
        patch.setattr(RunFolder, "history", lambda self, commit: stored[self.path.name])
        current_report(folder, rebuild=True)
    return plots, [state.commit.summary.kappa["kappa"] for state in states]


@pytest.mark.parametrize("plot", ["accuracy", "own"])
def test_runs_and_their_median_keep_their_spikes_and_ends(drawn, plot):
    thin, thick = drawn[0][plot]
    for seed, line in enumerate(sorted(thin, key=lambda line: line[-1, 0])):
        assert {1040 + seed, ENDS[seed]} <= set(line[:, 0])
        assert list(line[:, 1]) == list(planted(seed)[line[:, 0].astype(int)])
        assert len(line) < 220
    median = np.median([planted(seed)[: ENDS[0] + 1] for seed in range(3)], axis=0)
    assert list(thick[:, 1]) == list(median[thick[:, 0].astype(int)])
    assert {1150, ENDS[0]} <= set(thick[:, 0])


def test_a_curve_of_kappa_ends_at_the_final_kappa(drawn):
    plots, kappas = drawn
    assert sorted(tuple(line[-1]) for line in plots["κ"][0]) == list(zip(ENDS, kappas, strict=True))
