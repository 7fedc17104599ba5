import json
import sys

import pytest

from tests import golden

GOLDEN = json.loads(golden.FILE.read_bytes())


def leaves(value, path=""):
    if not isinstance(value, dict | list) or not value:
        return {path: value if value not in ({}, []) else "empty"}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in items for at, leaf in leaves(item, f"{path}/{key}").items()}


@pytest.mark.slow
@pytest.mark.parametrize("case", golden.CASES)
def test_run_ids_and_reported_numbers_stay_as_they_are(case, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    found = golden.values_of(tmp_path, case)
    assert leaves(found) == pytest.approx(leaves(GOLDEN[case]), rel=1e-5, abs=1e-9)
