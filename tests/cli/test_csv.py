"""A CSV as spreadsheets save it gives the clean result, or a message that names the cause."""

import pytest
from support.command_line import bigdl_ir

import bigdl_ir as bi

CLEAN = "id,a,b,c\n007,1.5,2,3\né,-4,0,1\n"
SCORES = [[321.5, -2.25], [96, -3]]


@pytest.fixture
def predict(linear, tmp_path):
    def run(content, *options, model=linear, columns=("a", "b", "c")):
        path = tmp_path / "rows.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return bigdl_ir("predict", model, path, "--columns", *columns, *options)

    return run


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, ""),
        (CLEAN.encode("utf-8-sig"), ""),
        (CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.replace("\n", "\r"), ""),
        (CLEAN.rstrip(), ""),
        (CLEAN.replace("a,b", "A,B"), ""),
        (CLEAN.replace(",", ";"), ""),
        (CLEAN.replace(",", "\t"), ""),
        (CLEAN.replace(",", ", "), ""),
        (CLEAN.replace("\n", ",,\n"), ""),
        (CLEAN.replace("\n", "\n\n"), ""),
        (f",,,\n{CLEAN},,,\n,,,\n", ""),
        ("sep=;\n" + CLEAN.replace(",", ";"), ""),
        ('"id","a","b","c"\n"007"," 15E-1 ","+2.","3"\né,\N{MINUS SIGN}4,FALSE,TRUE', ""),
        (CLEAN.replace(",", ";").replace(".", ","), "--decimal ,"),
        (CLEAN.encode("cp1252"), "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        ("Sales, by region\n\n" + CLEAN, "--skip-lines 1"),
    ],
)
def test_the_clean_result(predict, content, options):
    outcome = predict(content, *options.split())
    assert outcome.column() == SCORES
    assert outcome.column("id") == ["007", "é"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (CLEAN.replace(",", ";").replace(".", ","), "'1,5'; give the file's decimal mark"),
        ('a,b,c\n"1,234.5",2,3', "thousands"),
        ("a;b;c\n1.234;2;3", "--decimal"),
        ("Sales\n" + CLEAN, "--skip-lines"),
        ("Sales,,,\n" + CLEAN, "--skip-lines"),
        ("1,2,3\n4,5,6", "add a header line"),
        ("a,b,c,a\n1,2,3,4", "2 columns are named 'a'"),
        (CLEAN + "x,1,2\n", "line 4: 3 cells"),
        (CLEAN + "x,1,5,2,3\n", "line 4: 5 cells"),
        (CLEAN.replace("007", '"007'), "line 2: unexpected end of data"),
        ("a,b,c\n$1,2,3", "no row could be scored; row 1: column 'a' holds '$1'"),
        ("a,b,d\n1,2,3", "no column is named 'c'"),
    ],
)
def test_a_message_names_the_cause(predict, content, cause):
    assert cause in predict(content).error


def test_a_point_is_not_read_as_the_decimal_mark_when_the_comma_is(predict):
    assert "'1.234'" in predict("a;b;c\n1.234;2;3", "--decimal", ",").error


def test_bad_and_empty_rows_come_back(predict):
    outcome = predict('a,b,c,note\n1,#N/A,1,\n,,,\n1,,1,\n1e999,1,1,\n1,1,1,"two\nlines"\n')
    assert outcome.column() == [None, None, None, None, [111, -0.5]]
    errors = outcome.column("prediction_error")
    assert errors[:3] == ["column 'b' holds '#N/A', which is not a number", None, None]
    assert errors[3] and outcome.rows[4]["note"] == "two\nlines"
    assert "Scored 1 of 5 rows; 2 had an empty input; 2 bad" in outcome.err


def test_large_ids_stay_exact(predict, tmp_path):
    b = bi.Builder()
    ids = b.input("ids", (None,), "int64")
    bi.compile(b.build(b.add(bi.ops.Add(), ids, b.constant(1)))).save(tmp_path / "ids.bir")
    outcome = predict(f"n\n{2**60 + 1}\n\n2.0\n2.5\n", model=tmp_path / "ids.bir", columns="n")
    assert outcome.column() == [2**60 + 2, None, 3, None]
    assert "not an integer" in outcome.rows[3]["prediction_error"]
