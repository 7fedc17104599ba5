import json
import sys

import pytest

from tests import golden

GOLDEN = json.loads(golden.FILE.read_bytes())


def leaves(value, path=""):
    if not isinstance(value, dict | list) or not value:
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in items for at, leaf in leaves(item, f"{path}/{key}").items()}


@pytest.mark.slow
@pytest.mark.parametrize("case", golden.CASES)
def test_run_ids_and_reported_numbers_stay_as_they_are(case, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    expected = {
        path: pytest.approx(leaf, rel=1e-5, abs=1e-9) if isinstance(leaf, float) else leaf
        for path, leaf in leaves(GOLDEN[case]).items()
    }
    assert leaves(golden.values_of(tmp_path, case)) == expected
