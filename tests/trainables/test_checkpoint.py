from groksweep.trainables.record.checkpoint import MAX_ROW_VALUES, Trail


def test_many_narrow_rows_fill_a_trail_and_so_do_few_wide_ones():
    for width in (2, 1000):
        rows = [dict.fromkeys(map(str, range(width)), 0.0)] * (MAX_ROW_VALUES // width)
        assert Trail(rows).is_full
        assert not Trail(rows[1:]).is_full
