import contextlib
import csv
import datetime
import io
import json
import math
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groksweep.analysis.errors import DataError
from groksweep.analysis.tables import as_label, files, layout, read_table

ROLES = {"numbers": ["kappa"], "labels": ["arm", "seed"]}
CLEAN = """\
time,event,kappa,arm,seed
1200,1,12.5,None,1
30000,0,inf,None,2
450,1,1.234,Müller,1
,,,Müller,2
"""
EXPECTED = pd.DataFrame(
    {
        "time": [1200, 30000, 450, math.nan],
        "event": [1, 0, 1, math.nan],
        "kappa": [12.5, math.inf, 1.234, math.nan],
        "arm": ["None", "None", "Müller", "Müller"],
        "seed": ["1", "2", "1", "2"],
    },
    index=pd.Index([2, 3, 4, 5], name="row"),
)
RECORDS = EXPECTED.to_dict("records")
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Read text or bytes from a file whose name says nothing about its format."""
    path = tmp_path_factory.mktemp("tables") / "runs"

    def read(content, **roles):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **{"time": "time", "event": "event", **roles})

    return read


def delimited(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def workbook(hidden=(), **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def edit_xml(content, old, new):
    edited = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(edited, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b" />", b"/>").replace(old, new))
    return edited.getvalue()


def with_x(*values, separator=","):
    return delimited([("time", "event", "x"), *((5, 1, value) for value in values)], separator)


def assert_clean(table):
    pd.testing.assert_frame_equal(
        table.frame.reset_index(drop=True), EXPECTED.reset_index(drop=True)
    )
    assert table.warnings == ()


def test_clean_file_gives_typed_columns_indexed_by_row(read):
    pd.testing.assert_frame_equal(read(CLEAN, **ROLES).frame, EXPECTED)


SAME_TABLE = {
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",,,", "NA,NA,NA,").replace(",", "   "),
    "decimal commas": EUROPEAN,
    "sep line": "sep=;\r\n" + EUROPEAN,
    "grouped": CLEAN.replace("30000", '"30,000"'),
    "grouped with spaces": EUROPEAN.replace("30000", "30\u202f000"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "untidy header": CLEAN.replace("time,event", " Time ,EVENT\xa0"),
    "title": '"Grokking" study: time, event and κ\n\n' + CLEAN,
    "units": CLEAN.replace("seed\n", "seed\n(epochs),-,[-],,-\n"),
    "full-width digits": CLEAN.replace("12.5", "１２．５"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "repeated header": CLEAN.replace("450", "time,event,kappa,arm,seed\n450"),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("seed,", "seed"),
    "words for events": CLEAN.replace("0,1,", "0,Yes,").replace("0,0,", "0,FALSE,"),
    "floats for integers": CLEAN.replace(",1,", ",1.0,").replace(",2\n", ",2.0\n"),
    "not available": CLEAN.replace(",,,", "NA,nan,None,"),
    "R's row names": '"time" "event" "kappa" "arm" "seed"\n"3" 1200 1 12.5 "None" 1\n'
    '"7" 30000 0 Inf "None" 2\n"8" 450 1 1.234 "Müller" 1\n"x" NA NA NA "Müller" 2\n',
    "row names without quotes": EXPECTED.to_csv(sep="\t", index=False).splitlines(True)[0]
    + EXPECTED.set_axis([1, 2, 3, 4]).to_csv(sep="\t", header=False),
    "JSON Lines": "".join(json.dumps(run) + "\n" for run in RECORDS),
    "JSON Lines in UTF-16": "\r\n".join(map(json.dumps, RECORDS)).encode("utf-16"),
    "JSON array": json.dumps(RECORDS, indent=1),
    "JSON under a key": json.dumps({"title": "x", "seeds": [1, 2], "runs": RECORDS}),
    "JSON nested": json.dumps([{"metrics": run, "losses": [1, 2]} for run in RECORDS]),
    "JSON rows": json.dumps([list(EXPECTED), *EXPECTED.to_numpy().tolist()]),
    **{
        f"JSON by {shape}": json.dumps(EXPECTED.to_dict(shape))
        for shape in ("list", "dict", "index", "split")
    },
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_other_forms_give_the_same_table(read, form):
    assert_clean(read(SAME_TABLE[form], **ROLES))


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_one_letter_in_a_short_file_survives(read, encoding):
    for letter in "éüßøñŠœÿµ€–’¡Ã":
        for label in (letter, f"a{letter}b"):
            table = read(f"time,event,x\n5,1,{label}".encode(encoding), labels=["x"])
            assert list(table.frame["x"]) == [label]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_letter_at_the_end_of_a_long_file_survives(read, encoding):
    content = with_x(*["b" * 1000] * 300, "Müller").encode(encoding)
    assert read(content, labels=["x"]).frame["x"].iloc[-1] == "Müller"


@pytest.mark.parametrize("written", ["\x1b[32ma\x1b[0m\n", "a\n\x1a", "a\u200b\n"])
def test_invisible_characters_make_no_other_label(read, written):
    assert list(read(f"time,event,x\n5,1,a\n6,1,{written}", labels=["x"]).frame["x"]) == ["a", "a"]


def test_parquet_and_xlsx_give_the_same_table(read):
    typed = EXPECTED.astype({"seed": float, "arm": "category", "event": "boolean"})
    sheet = io.BytesIO()
    typed.to_excel(sheet, index=False)
    narrow = typed.astype({"kappa": "float32"}).to_parquet()
    delta = EXPECTED.to_parquet(use_dictionary=False, column_encoding={"arm": "DELTA_BYTE_ARRAY"})
    for content in (sheet.getvalue(), narrow, delta):
        pd.testing.assert_frame_equal(read(content, **ROLES).frame, EXPECTED, check_exact=True)


def test_rows_are_numbered_as_in_an_editor(read):
    table = read('Title\n\ntime,event,note\n1,1,"two\nlines"\n\n2,0,\n')
    assert list(table.frame.index) == [4, 7]


@pytest.mark.parametrize(
    "header",
    [
        ",start_time,metrics.time,metrics.event,metrics.kappa,params.arm,params.seed",
        "Run ID,Start Time,time,event,kappa,arm,seed",
    ],
)
def test_mlflow_exports_are_read(read, header):
    runs = CLEAN.replace("inf", "1.7976931348623157e+308").splitlines()[1:]
    lines = [f"{index},2026-01-02 03:04:05,{run}" for index, run in enumerate(runs)]
    assert_clean(read("\n".join([header, *lines]), **ROLES))


def test_exact_name_wins_and_columns_keep_the_callers_spelling(read):
    frame = read("metrics.time,Time,time,event\n1,2,3,1\n", event="EVENT").frame
    assert frame.to_dict("list") == {"time": [3], "EVENT": [1]}


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        *[(word, word) for word in ("None", "NA", "null", "007", "12e4567", "1,2", "'tis")],
        ("18446744073709551615", "18446744073709551615"),
        (" 1.0 ", "1"),
        ("1e-3", "0.001"),
        ("TRUE", "True"),
        ("'-wd", "-wd"),
        ("'=1+1", "=1+1"),
        ("", None),
    ],
)
def test_label_spelling(read, cell, label):
    assert list(read(with_x(cell), labels=["x"]).frame["x"]) == [label]


def test_numeric_labels_follow_the_decimal_comma(read):
    table = read(with_x("0,01", "1,0", separator=";"), labels=["x"])
    assert list(table.frame["x"]) == [as_label(0.01), as_label("1")] == ["0.01", "1"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "'-2", "NA"], [1.5, -2, math.nan]),
        (["yes", "False", ""], [1, 0, math.nan]),
        (["none", "svb", "NA"], ["none", "svb", None]),
    ],
)
def test_covariates_are_floats_or_text(read, cells, values):
    column = read(with_x(*cells), covariates=["x"]).frame["x"]
    pd.testing.assert_series_equal(column, pd.Series(values), check_index=False, check_names=False)


def test_column_in_two_roles(read):
    assert list(read(with_x(0.5), labels=["x"], covariates=["x"]).frame["x"]) == ["0.5"]
    assert list(read(with_x(0.5), numbers=["x"], covariates=["x"]).frame["x"]) == [0.5]
    with pytest.raises(DataError, match="cannot both label"):
        read(with_x(0.5), numbers=["x"], labels=["x"])
    with pytest.raises(DataError, match="both column 'time'"):
        read(CLEAN, event="time")


@pytest.mark.parametrize(
    ("content", "value"),
    [
        (with_x("1.234"), 1.234),
        (with_x("1.234", separator=" "), 1.234),
        ('{"time": 5, "event": 1, "x": "1.234"}', 1.234),
        ('time,event,x,layers\n5,1,1.234,"1,2"\n', 1.234),
        (with_x("1,234", "0.5"), 1234),
        (with_x("1,234", "0,5", separator=";"), 1.234),
        (with_x("1.234", "0,5", separator=";"), 1234),
        ("time;event;x;loss\n5;1;1,234;0,5\n", 1.234),
        ("time;event;x;loss\n5;1;1.234;0.5\n", 1.234),
        ("time;event;x;loss\n5;1;1.024;0,5\n5;1;512;0,5\n", 1024),
    ],
)
def test_file_settles_the_decimal_mark(read, content, value):
    assert read(content, numbers=["x"]).frame["x"].iloc[0] == value


def test_times_among_decimal_commas_are_grouped_by_points(read):
    table = read("time;event;loss;steps\n1.200;1;0,5;30.000\n;0;0,7;30.000\n", horizon="steps")
    assert list(table.frame["time"]) == [1200, 30000]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("time,event,x\n5,1,0\n6,2,0\n", "'event', row 3: '2' is not an event"),
        ("time,event,x\n-5,1,0\n", "'time', row 2: '-5' is a negative time"),
        ("time,event,x\n1.8e308,0,0\n", "'time' has no time in row 2.*--horizon"),
        ("time,event,x\n>300,0,0\n", "'time', row 2: '>300' is not a number"),
        (with_x(1, "big", 2), "'x', row 3: 'big' is text among numbers"),
        (with_x("a", 1, "b"), "'x', row 3: '1' is a number among text"),
        (with_x(7, "1,234"), "'x', row 3: '1,234' could be 1.234 or 1234"),
        (with_x("1.234", separator=";"), "'x', row 2: '1.234' could be 1.234 or 1234"),
        (with_x("1.024", "512", separator="\t"), "'x', row 2: '1.024' could be"),
        ("time;event;x;loss\n5;1;1.234;0,5\n", "'x', row 2: '1.234' could be"),
        (workbook(runs=[["time", "event", "x"], [5, 1, "1.234"]]), "'1.234' could be"),
        ("x,time,event,loss\n1,1,1,0,5\n2,6,1,0,7\n", "Every row has one cell more"),
        ('"time" "event" "x"\n"1" 1 1 ""\n"2" 0 1 ""\n', "Every row has one cell more"),
        ('{"time": 5, "event": 1, "x": 0}\n{"time": 6, "ev', "not valid JSON in line 2"),
        ('// runs\n[{"time": 5, "event": 1, "x": 0}]', "not valid JSON in line 1"),
        ('{"time": 5, "event": 1, "x": 0}\n\n[6, 1, 0]', "Row 3 is not a JSON object"),
        ('[{"time": 5, "event": 1, "x": [0]}]', "'x', row 1 is a list"),
        ('[{"time": 5, "time": 6}]', "key 'time' twice"),
        ('{"a": [{"time": 5}], "b": [{"time": 6}]}', "under both 'a' and 'b'"),
        ('{"time": [5, 6], "event": [1], "x": [0, 1]}', "differ in length"),
        ("[]", "no runs"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        (with_x("0.5", "0,5"), "'x', row 3: '0,5' has another decimal mark"),
        ("time,event,x,x\n5,1,0,0\n", r"row 1: 'x' \(column 3\) and 'x' \(column 4\)"),
        ("time,event,params.x,metrics.x\n5,1,0,0\n", "'params.x'.*'metrics.x'.*Name one exactly"),
        ("Title\ntimes,event,x\n5,1,0\n", "no column 'time'. The nearest is 'times'"),
        ("time,event,x\n5,1,0\n5,1\n", "Row 3 has 2 .* before column 'x'"),
        ("time,event,x\n5,1,0\n5,1,0,5\n", "Row 3 has 4 cells.*after the last column, 'x'"),
        ('time,event,x\n5,1,"a\n6,1,b\n', "Row 2 cannot be split"),
        ("x,time,event\na,5,1\nb,6,0\nTotal,11,1\n", "'x', row 4: 'Total' looks like a summary"),
        ("x,time,event\na,5,1\nb,7,0\nMean,6,\n", "'x', row 4: 'Mean' looks like a summary"),
        ("time,event,x\n", "no runs below its header"),
        ("", "is empty"),
        (" \n\n", "holds no table"),
        (bytes(range(256)), "not readable as text"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old .xls"),
        (b"PK\x03\x04 cut short", "cannot be read as an xlsx workbook"),
        (b"PAR1\x15 cut short", "cannot be read as a Parquet file"),
    ],
)
def test_bad_or_ambiguous_file_is_refused_with_the_place(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content, covariates=["x"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_x("svb", "SVB"), "row 3: 'SVB' differs from 'svb' in row 2 only in letter case"),
        (with_x("svb", "ｓｖｂ."), "differs from 'svb' in row 2 only in typing"),
        (with_x("1.1", "1.10"), "row 3: '1.10' differs from '1.1' in row 2"),
        (with_x("a", "", "b", ""), "first in row 3, as merged cells do"),
    ],
)
def test_labels_that_may_group_the_runs_wrongly_are_refused(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content, labels=["x"])


def test_one_number_in_two_notations_is_one_label(read):
    table = read(with_x("1e-3", "0.001", "1", "1.00"), labels=["x"])
    assert list(table.frame["x"]) == ["0.001", "0.001", "1", "1"]


def test_note_below_the_table_is_left_out_unless_it_could_be_a_run(read):
    content = "x,time,event\na,5,1\n\nweight decay,,\n"
    table = read(content, labels=["x"])
    assert len(table.frame) == 1
    assert [warning.subjects for warning in table.warnings] == [(4,)]
    with pytest.raises(DataError, match=r"Row 4 .* may be a note"):
        read(content, labels=["x"], horizon=9)


def test_arms_may_be_named_like_summaries(read):
    arms = ["total", "total", "sum", "mean"]
    content = delimited([("arm", "time", "event"), *((arm, 5, 1) for arm in arms)])
    assert list(read(content, labels=["arm"]).frame["arm"]) == arms


def test_missing_file_and_folder(tmp_path):
    for path, message in ((tmp_path / "absent.csv", "no file"), (tmp_path, "is a folder")):
        with pytest.raises(DataError, match=message):
            read_table(path, time="time", event="event")


def test_workbook_uses_the_visible_sheet_that_has_the_columns(read):
    runs = [["Title"], [], ["time", "event", "day"], [5, True, datetime.date(2026, 1, 2)]]
    old = [["time", "event"], [9, 0]]
    content = workbook(notes=[["time", "place"]], old=old, runs=runs, hidden=["old"])
    assert read(content).frame.to_dict("index") == {4: {"time": 5, "event": 1}}
    with pytest.raises(DataError, match="sheets 'old' and 'runs' both"):
        read(workbook(old=old, runs=runs))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("=2*3", "is a formula whose result is not stored"),
        ("#DIV/0!", "holds the error #DIV/0!"),
        (datetime.date(2026, 1, 2), "is a date"),
    ],
)
def test_workbook_cell_without_a_number_is_named(read, cell, message):
    with pytest.raises(DataError, match=f"'time', row 3 {message}"):
        read(workbook(runs=[["time", "event"], [5, 1], [cell, 1]]))


def test_workbook_formula_gives_its_stored_result(read):
    content = workbook(runs=[["time", "event"], [5, 1], [], ["=2*3", 1], [], [7, 0]])
    calculated = edit_xml(content, b"<f>2*3</f><v/>", b"<f>2*3</f><v>6</v>")
    assert read(calculated).frame["time"].to_dict() == {2: 5, 4: 6, 6: 7}


def test_parquet_dates_are_refused(read):
    content = pd.DataFrame({"time": pd.to_datetime(["2026-01-02"]), "event": [1]}).to_parquet()
    with pytest.raises(DataError, match="'time', row 2 has the type timestamp"):
        read(content)


def test_row_limit(read):
    runs = pd.DataFrame({"time": [5] * 100_001, "event": 1})
    assert len(read(runs[1:].to_csv()).frame) == 100_000
    row = b"<row><c><v>5</v></c></row>"
    sheet = edit_xml(workbook(runs=[["time"]]), b"</sheetData>", row * 101_000 + b"</sheetData>")
    lines = '{"time": 5}\n' * 100_001
    for content in (runs.to_csv(), runs.to_parquet(), sheet, lines):
        with pytest.raises(DataError, match="limit is 100,000 rows"):
            read(content)


@pytest.mark.parametrize(
    ("module", "limit", "content", "message"),
    [
        (files, "MAX_FILE_MB", CLEAN, "0 MB"),
        (layout, "MAX_CELLS", CLEAN, "0 cells"),
        (files, "MAX_UNPACKED_MB", EXPECTED.to_parquet(), "0 MB when unpacked"),
        (files, "MAX_UNPACKED_MB", workbook(runs=[["time"]]), "0 MB when unpacked"),
    ],
    ids=["bytes", "cells", "parquet", "xlsx"],
)
def test_size_limits(read, monkeypatch, module, limit, content, message):
    monkeypatch.setattr(module, limit, 0)
    with pytest.raises(DataError, match=f"limit is {message}"):
        read(content)


@given(
    runs=st.lists(
        st.tuples(
            st.floats(0, 1e9, exclude_min=True),
            st.booleans(),
            st.floats(-1e300, 1e300),
            st.text('bcé,;|"', min_size=1, max_size=5),
        ),
        max_size=8,
    ),
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|."]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_values_survive_every_dialect(read, runs, dialect, encoding):
    separator, decimal_mark = dialect
    runs = [(0.5, True, 0.5, "b"), *runs]
    cells = [[str(value).replace(".", decimal_mark) for value in run] for run in runs]
    content = delimited([("time", "event", "x", "arm"), *cells], separator).encode(encoding)
    frame = read(content, numbers=["x"], labels=["arm"]).frame
    assert list(frame.itertuples(index=False, name=None)) == runs


@given(
    content=st.sampled_from(
        [
            CLEAN.encode(),
            EUROPEAN.encode("utf-16"),
            json.dumps(RECORDS).encode(),
            EXPECTED.to_json().encode(),
            EXPECTED.to_parquet(),
            workbook(runs=[["time"]]),
        ]
    ),
    start=st.integers(0, 150),
    junk=st.binary(max_size=6),
)
def test_damaged_file_gives_a_table_or_a_message(read, content, start, junk):
    with contextlib.suppress(DataError):
        table = read(content[:start] + junk + content[start + 3 :], **ROLES)
        assert list(table.frame.dtypes) == list(EXPECTED.dtypes)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_numeric_label_keeps_its_value(number):
    label = as_label(number)
    assert float(label) == number
    assert as_label(label) == label
