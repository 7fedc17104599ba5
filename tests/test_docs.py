import re
import sys
from pathlib import Path

import pytest

from sweeps.catalog import find_study
from sweeps.study import Epochs
from tests.tiny import SIZES, contents, train

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_example_study_trains(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/studies.md").read_text(), re.S)
    (tmp_path / "example.py").write_text(example)
    study = find_study(str(tmp_path / "example.py"))
    folder = train(tmp_path, study, seeds=1, horizon=Epochs(3), changes=SIZES)
    assert len({weights for _, weights, _, _ in contents(folder).values()}) == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
