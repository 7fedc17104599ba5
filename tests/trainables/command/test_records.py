import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from groksweep.trainables.command.inside.records import RecordError, Records

COUNTERS = ["step", "global_step", "epoch"]
EXPECTED = [(0, {"loss": 2.5}), (10, {"loss": 0.125, "val acc": 1.0})]
FILES = {
    "csv": b"step,loss,val acc\n0,2.5,\n10,0.125,1\n",
    "excel": b'\xef\xbb\xbf"step";"loss";"val acc"\r\n0;2,5;\r\n10;0,125;1',
    "pandas": b",step,loss,val acc,note\n0,0,2.5,,a\n1,10,0.125,1.0,b\n",
    "tensors": b'step, loss, val acc\n0,tensor(2.5),\n\n10,"tensor(0.1250, grad_fn=<A>)",1\n',
    "jsonl": b'{"step": 0, "loss": 2.5, "tag": "a"}\n{"step": 10, "loss": 0.125, "val acc": 1}\n',
}


def records_of(file, pattern=None, counter=None):
    return Records(str(file), pattern and (pattern, 0), COUNTERS, counter)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(content=st.sampled_from(list(FILES.values())), cuts=st.lists(st.integers(0, 90), max_size=5))
def test_a_file_reads_the_same_however_it_grows(tmp_path_factory, content, cuts):
    file = tmp_path_factory.mktemp("log") / "log"
    records, found = records_of(file), []
    for cut in [*sorted(cuts), None]:
        found += records.new()
        file.write_bytes(content[:cut])
    assert found + records.new(is_final=True) == EXPECTED


def test_a_file_that_is_written_anew_gives_each_row_once(tmp_path):
    records, found = records_of(tmp_path / "v*.csv"), []
    for text in ("step,b\n1,1\n", "", "a,b,step\n,1,1\n5,2,2\n", "a,b,step\n,1,1\n5,2,2\n6,3,3\n"):
        (tmp_path / "v0.csv").write_text(text)
        found += records.new()
    assert found == [(1, {"b": 1}), (2, {"a": 5, "b": 2}), (3, {"a": 6, "b": 3})]


def test_a_pattern_finds_its_lines_among_others_and_behind_a_progress_bar(tmp_path):
    (tmp_path / "out").write_bytes(b"\xff start\n 5%|#\r 9%|##step 3 acc 0.5, lr 1\nstep 4 acc nan")
    found = records_of(tmp_path / "out", r"step (?P<step>\d+) acc (?P<acc>\S+)").new(is_final=True)
    assert repr(found) == "[(3, {'acc': 0.5}), (4, {'acc': nan})]"


def steps_of(tmp_path, logged, counter=None):
    (tmp_path / "log").write_text("".join(json.dumps(one) + "\n" for one in logged))
    return [step for step, _ in records_of(tmp_path / "log", counter=counter).new()]


@pytest.mark.parametrize(
    ("logged", "counter", "steps"),
    [
        ([{"a": 1}, {"b": 1}, {"a": 1}, {"b": 1}], None, [1, 1, 2, 2]),
        ([{"size": 9}, {"a": 1, "epoch": 0}, {"b": 1}, {"a": 1, "epoch": 5}], None, [1, 0, 0, 5]),
        ([{"a": 1, "epoch": 0, "trainer/global_step": 49}], None, [49]),
        ([{"a": 1}, {"a": 1}, {"b": 1, "epoch": 0}], None, [1, 2, 2]),
        ([{"a": 1}, {"a": 1}, {"b": 1, "round": 1}], "round", [0, 0, 1]),
        ([{"a": 1, "step": 50}, {"b": 1, "step": 1}, {"a": 1, "step": 51}], None, [50, 50, 51]),
    ],
)
def test_steps_are_the_scripts_own_or_are_counted(tmp_path, logged, counter, steps):
    assert steps_of(tmp_path, logged, counter) == steps


def test_a_second_training_is_not_mixed_into_the_first(tmp_path):
    with pytest.raises(RecordError, match="step 1 after 2"):
        steps_of(tmp_path, [{"a": 1, "step": step} for step in (1, 2, 1)])
