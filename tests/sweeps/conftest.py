import sys
from types import SimpleNamespace

import pytest

import groksweep


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """The command line, in this process and in an empty folder. For commands that start no Ray."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["groksweep", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            groksweep.main()
        out, err = capsys.readouterr()
        assert ending.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return call
