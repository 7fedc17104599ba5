import io

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from groksweep.sweeps.terminal.output import duration, print_table


@given(st.integers(45, 130), st.lists(st.integers(1, 12), min_size=1, max_size=10))
def test_a_wide_table_is_split_and_no_cell_is_broken(width, lengths):
    cells = [f"{place} [{'9' * length}]" for place, length in enumerate(lengths)]
    out = Console(file=io.StringIO(), width=width)
    print_table(out, ["arm", *"abcdefghij"[: len(cells)]], [["spectral_norm", *cells]])
    rows = [line for line in out.file.getvalue().splitlines() if line.startswith("spectral_norm")]
    assert [sum(cell in row for row in rows) for cell in cells] == [1] * len(cells)


def test_a_reference_stays_beside_its_neighbour():
    out = Console(file=io.StringIO(), width=28)
    print_table(out, ["arm", "a", "b", "Kim"], [["svb", "1" * 8, "2" * 8, "3" * 8]], references=[3])
    rows = [line.split() for line in out.file.getvalue().splitlines() if line.startswith("svb")]
    assert rows == [["svb", "1" * 8], ["svb", "2" * 8, "3" * 8]]


def test_durations():
    assert [duration(s) for s in (42, 600, 7200, 259_200)] == [
        "42 s",
        "10 min",
        "2.0 h",
        "3.0 days",
    ]
