"""Scripts that know nothing of groksweep, and a study of one."""

import re
import shlex
import sys
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

from groksweep import Above, Arm, Steps, Study
from tests.sweeping import swept

PRINTED = re.compile(r"step (?P<step>\d+) acc (?P<acc>\S+)")
PYTHON = shlex.quote(sys.executable)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(dedent(text))


def study_of(script=None, *, steps=20, **fields):
    """By default, one run of train.py, until it prints an `acc` of 1."""
    if script is not None:
        write("train.py", script)
    usual = {
        "name": "script",
        "command": f"{PYTHON} train.py",
        "metrics": PRINTED,
        "arms": [Arm("a")],
        "seeds": [3],
        "horizon": Steps(steps),
        "min_epochs": 0,
        "events": {"grok": Above("acc", 1)},
    }
    return Study(**usual | fields)


def runs_of(study, **options):
    """Train it into results/."""
    folder = swept(Path("results"), study, **options).folder
    runs = []
    for state in folder.states(folder.read()):
        own, commit = folder.run_folder(state.run), state.commit
        runs.append(
            SimpleNamespace(
                outcome=state.outcome,
                progress=state.progress,
                summary=commit and commit.summary,
                rows=list(own.history(commit).rows()) if commit else [],
                path=own.path,
                crash=own.crash_file.read_text() if own.crash_file.exists() else "",
            )
        )
    return runs
