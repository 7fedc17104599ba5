import re
import shutil
import sys
from pathlib import Path

import pytest

from sweeps.catalog import find_study
from sweeps.horizon import Epochs
from tests.tiny import SIZES, contents, train

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("docs/examples/*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_each_arm_of_an_example_trains_another_model(example, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    study = find_study(shutil.copy(example, tmp_path))
    changes = {"width": 8} if example.stem == "own_parts" else SIZES
    folder = train(tmp_path, study, seeds=1, horizon=Epochs(3), changes=changes)
    assert len({weights for _, weights, _, _ in contents(folder).values()}) == len(study.arms) > 1


def test_the_code_on_the_page_about_own_studies_is_that_of_the_examples():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-study.md").read_text(), re.S)
    assert blocks
    for block in blocks:
        assert any(block in example.read_text() for example in EXAMPLES), block


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
