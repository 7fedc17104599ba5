import json
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from groksweep.cluster.storage import history_file
from groksweep.cluster.storage.history_file import Prefix, StoredHistory

ROWS = st.lists(st.dictionaries(st.text(max_size=20), st.floats(allow_nan=False), max_size=4))


def lines_of(rows):
    return [json.dumps(row).encode() + b"\n" for row in rows]


def stored(folder, committed, on_disk):
    (folder / "history").write_bytes(on_disk)
    return StoredHistory((folder / "absent", folder / "history"), Prefix().extended(committed))


@settings(derandomize=True, deadline=None)
@given(rows=ROWS, size=st.integers(1, 200), cut=st.integers(0, 10))
def test_any_size_of_block_gives_the_committed_rows(tmp_path_factory, rows, size, cut):
    lines = lines_of(rows)
    whole, first = b"".join(lines), b"".join(lines[:cut])
    history = stored(tmp_path_factory.mktemp("rows"), whole, whole + b'{"later": 1}\n{"cut sh')
    assert b"".join(history.blocks(size=size)) == whole
    with patch.object(history_file, "_PARSED_BYTES", size):
        assert list(history) == rows
        assert list(history.rows(len(first))) == rows[cut:]
        places = [len(b"".join(lines[:row])) for row in range(len(rows[:cut]))]
        assert list(history.rows_before(len(first)))[::-1] == list(zip(places, rows, strict=False))
    assert history.is_whole()
    assert history.begins_with(Prefix().extended(first))
    assert not history.begins_with(Prefix().extended(whole + b"{}\n"))
    assert not first or not history.begins_with(Prefix().extended(b"?" + first[1:]))


@settings(derandomize=True, deadline=None)
@given(rows=ROWS, others=ROWS, size=st.integers(1, 200))
def test_rows_are_whole_though_the_file_is_replaced(tmp_path_factory, rows, others, size):
    whole = b"".join(lines_of(rows))
    history = stored(tmp_path_factory.mktemp("swap"), whole, whole)
    with patch.object(history_file, "_PARSED_BYTES", size):
        for row in history:
            history.files[1].write_bytes(b"".join(lines_of(others)))
            assert row in rows + others
