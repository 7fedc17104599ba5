from hypothesis import given
from hypothesis import strategies as st

from groksweep.trainables.record.checkpoint import SnapshotSchedule


def test_logarithmic_steps():
    assert SnapshotSchedule(per_decade=3).before(1000) == [0, 1, 2, 5, 10, 22, 46, 100, 215, 464]


@given(st.none() | st.integers(1, 50), st.none() | st.integers(1, 200), st.integers(0, 500))
def test_the_steps_that_are_listed_are_those_that_a_run_keeps(every, per_decade, last):
    schedule = SnapshotSchedule(every, per_decade)
    assert schedule.before(last) == [step for step in range(last) if step in schedule]
    assert schedule.count_before(last) == len(schedule.before(last))
