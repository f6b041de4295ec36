"""Tables as people save them give the clean numbers, or a message with the line and the cause."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gradwire import InvalidArgumentError
from gradwire._cli import tables

MATRIX = [[1.5, -2, 3], [4, 0.05, 1234.5]]
CLEAN = "1.5,-2,3\n4,0.05,1234.5\n"
NAMED = f"a,b,c\n{CLEAN}"
GERMAN = "1,5;-2;3\n4;0,05;1234,5\n"
LABELLED = "name,a,b\nAnn Lee,1.5,2\nBo,3,4\n"


def read(text, part=None, format="csv", **options):
    content = text if isinstance(text, bytes) else text.encode()
    return tables.read(content, format, part, tables.Options(**options))


FORMS = {
    "clean": CLEAN,
    "header": NAMED,
    "no final newline": NAMED.strip(),
    "BOM": f"\ufeff{CLEAN}",
    "CRLF": NAMED.replace("\n", "\r\n"),
    "CR": NAMED.replace("\n", "\r"),
    "CRCRLF": NAMED.replace("\n", "\r\r\n"),
    "cp1252": f"Größe,€,µ\n{CLEAN}".encode("cp1252"),
    "tabs": NAMED.replace(",", "\t"),
    "semicolons": NAMED.replace(",", ";"),
    "bars": NAMED.replace(",", " | "),
    "spaces": "A run of 2 rows\n  1.5   -2  3\n    4 0.05  1234.5\n",
    "padded": NAMED.replace(",", " , "),
    "decimal commas": f"a;b;c\n{GERMAN}",
    "decimal commas, no header": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": '"1,5",-2,3\n4,"0,05","1234,5"\n',
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "German thousands": GERMAN.replace("1234", "1.234"),
    "French thousands": GERMAN.replace("1234", "1\u202f234"),
    "Excel's hint": f"sep=;\na;b;c\n{GERMAN}",
    "title": f"Prices; spring 2024\n\n{NAMED}",
    "title, no header": f"2024 prices\n{CLEAN}",
    "padded title with a date": f"Prices,,\nExported,2024-01-31,\n,,\n{NAMED}",
    "units": f"a,b,c\nkg,m,s\n{CLEAN}",
    "name on two lines": f'"a\n(kg)",b,c\n{CLEAN}',
    "comments": "# 1,2,3\n1.5,-2,3\n# checked; 2024\n4,0.05,1234.5\n",
    "blank lines": "\n" + NAMED.replace("\n", "\n\n"),
    "empty rows at the end": f"{NAMED},,\n,,\n",
    "empty columns around": ",a,b,c,,\n,1.5,-2,3,,\n,4,0.05,1234.5,,\n",
    "margin, no header": ",1.5,-2,3\n,4,0.05,1234.5\n",
    "pandas": ",a,b,c\n0,1.5,-2,3\n1,4,0.05,1234.5\n",
    "pandas, no names": ",0,1,2\n0,1.5,-2,3\n1,4,0.05,1234.5\n",
    "R": '"","a","b","c"\n"1",1.5,-2,3\n"2",4,0.05,1234.5\n',
    "pandas, saved again": "Unnamed: 0,a,b,c\n0,1.5,-2,3\n1,4,0.05,1234.5\n",
    "pandas, saved twice": ",Unnamed: 0,0,1,2\n0,0,1.5,-2,3\n1,1,4,0.05,1234.5\n",
    "write.table": '"a" "b" "c"\n"1" 1.5 -2 3\n"2" 4 0.05 1234.5\n',
    "write.table, some rows": '"a" "b" "c"\n"2" 1.5 -2 3\n"7" 4 0.05 1234.5\n',
    "write.table, named rows": '"a" "b" "c"\n"Ann Lee" 1.5 -2 3\n"Bo" 4 0.05 1234.5\n',
    "write.table, no quotes": "a b c\n1 1.5 -2 3\n2 4 0.05 1234.5\n",
    "write.table, tabs": "a\tb\tc\n1\t1.5\t-2\t3\n2\t4\t0.05\t1234.5\n",
    "write.csv2": '"";"a";"b";"c"\n"1";1,5;-2;3\n"2";4;0,05;1234,5\n',
    "spellings": "+1.50,\u22122,3.\n4E0,.05,1.2345e+3\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(form, capsys):
    assert_array_equal(read(FORMS[form]), MATRIX, strict=True)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x\n1\n2.5\n\n", {}, [1, 2.5]),
        ("1,2,3", {}, [1, 2, 3]),
        ("7", {}, [7]),
        ("PM2.5\n1\n2\n", {}, [1, 2]),
        ("NaN\n-inf\nInfinity\n", {}, [np.nan, -np.inf, np.inf]),
        ("a,b\nTRUE,false\nFalse,true\n", {}, [[True, False], [False, True]]),
        ("a,b\n1,5\n2,25\n", {}, [[1, 5], [2, 25]]),
        ("0,1,2\n3,4,5\n", {"skip": 0}, [[0, 1, 2], [3, 4, 5]]),
        ("1,2,3\n2,4,6\n", {}, [[1, 2, 3], [2, 4, 6]]),
        ("t,y\n0,1.5\n1,2\n2,3\n", {}, [[0, 1.5], [1, 2], [2, 3]]),
        ("0,1.5\n1,2\n", {"labels": 0}, [[0, 1.5], [1, 2]]),
        (",0\n0,1.5\n1,1e-05\n", {}, [1.5, 1e-5]),  # a Series
        ('"x"\n"1" 1.5\n"2" 1e-05\n', {}, [1.5, 1e-5]),  # R's write.table of a vector
        ('"a" "b"\n"1" 1,5 2\n"2" 3 4\n', {"decimal": ","}, [[1.5, 2], [3, 4]]),
        ('"1,5",2\n3,4\n5,6\n', {"decimal": ","}, [[1.5, 2], [3, 4], [5, 6]]),
        ("Room 1,5\nRoom 2,7\n", {"part": "2"}, [5, 7]),
        *(
            (f"x,note\n1.5,a{mark}2\n2,b{mark}c\n", {"part": "x"}, [1.5, 2])
            for mark in (";", "; ", "|", " ", "\t")
        ),
        ("x\n1,5\n2\n", {"decimal": ","}, [1.5, 2]),
        ("x\n1,5\n2,25\n", {"format": "tsv"}, [1.5, 2.25]),
        ('x\n"1,5"\n2\n', {}, [1.5, 2]),
        ("Pairs\n1,5\n2,25\n", {"decimal": "."}, [[1, 5], [2, 25]]),
        ("1,234;2", {"decimal": ","}, [1.234, 2]),
        ("1,234;2", {"decimal": "."}, [1234, 2]),
        ("1.234;2", {"decimal": ","}, [1234, 2]),
        ("1.234,2", {}, [1.234, 2]),
        ("2020,2021\n1.5,2\n", {"skip": 1}, [1.5, 2]),
        ("2020,2021\n1.5,2\n", {"skip": 0}, [[2020, 2021], [1.5, 2]]),
        (LABELLED, {"part": "b, a"}, [[2, 1.5], [4, 3]]),
        (LABELLED, {"part": "2"}, [1.5, 3]),
        ("Ann,1.5\nBo,3\n", {"part": "2"}, [1.5, 3]),
        ("a,b,note\n1,2,\n3,4,late; very\n", {"part": "a,b"}, [[1, 2], [3, 4]]),
    ],
)
def test_shapes_and_options(text, options, expected):
    assert read(text, **options).shape == np.shape(expected)
    assert_array_equal(read(text, **options), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line of numbers"),
        ("a,b\n", "no line of numbers"),
        (NAMED.encode("utf-16"), "not text in UTF-8"),
        (NAMED.replace("-2", ""), "line 2, column 2: the cell is empty"),
        (NAMED.replace("1.5", ""), "line 2, column 1: the cell is empty"),
        (CLEAN.replace("1.5", ""), "line 1, column 1: the cell is empty"),
        (CLEAN.replace(",3\n", ",\n"), "line 1, column 3: the cell is empty"),
        (CLEAN.replace(",1234.5", ""), "line 2, column 3: the cell is empty"),
        ("a,b\n1,2\n,\n3,4\n", "line 3, column 1: the cell is empty"),
        ("a,b\n1,\n3,\n", "line 2, column 2: the cell is empty"),
        ("x\n1\n\n2\n", "line 3, column 1: the cell is empty"),
        ("x\n\n1\n2\n", "line 2, column 1: the cell is empty"),
        ("x\npending\n1\n2\n", "line 2 may be a title or a value.*--csv-skip 2"),
        ("x,note\n1.5,a; b\n2,c; d\n", "line 2, column 2: 'a; b' is not a number. Choose"),
        ("x\nabout 1.5\n2\n", "line 2 may be a title or a value"),
        ('x\n1\n""\n', "line 3, column 1: the cell is empty"),
        ('""\n1\n2\n', "line 1, column 1: the cell is empty"),
        *(
            (f"{cell}\n1\n2\n", "line 1, column 1: .* is not a number")
            for cell in ("NA", "#N/A", "#DIV/0!", "-", "$5", "12%", "1O", "(3)", "1_0", "1.2.3")
        ),
        ("a,b\nabc,def\n1,2\n3,x\n", "line 4, column 2: 'x' is not a number"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3, column 1: 'a' is not a number"),
        ("1,abc\n2,3\n", "line 1, column 2: 'abc' is not a number.*--csv-skip 1"),
        (LABELLED, "line 2, column 1: 'Ann Lee' is not a number. Choose the columns"),
        (",a\nAnn,1\nBo,2\n", "column 1 may hold the rows' labels"),
        ("a,b\n1,5,2,5\n", "line 2 has 4 cells, but the table has 2"),
        ("1,2,3\n1,2,3\n1,234.5,2,3\n", "line 3 has 4 cells, but the table has 3"),
        ("x\n1,5\n2,5\n", "line 2 may be two numbers, or one with a decimal comma"),
        ("1\n2,5\n", "line 2 may be two numbers"),
        ("1,5\n2,05\n", "line 1 may be two numbers"),
        ("a;b\n2;1,234\n", "line 2, column 2: '1,234' may have a decimal mark or a thousands"),
        ("a;b\n2;1.234\n", "line 2, column 2: '1.234' may have a decimal mark or a thousands"),
        ("1,5;2\n3;4.5\n", "line 2, column 2: '4.5' does not have the table's decimal mark"),
        ("0,1\n0.5,1.5\n", "line 1 may be a header of numbers"),
        ("0\n1.5\n1e-05\n", "line 1 may be a header of numbers"),  # a Series with index=False
        ("2020,2021\n5,6\n", "line 1 may be a header of numbers"),
        ('a,b\n1,"2\n3,4\n', "line 2 has a stray quote"),
        ('1,"2\n3"\n', "line 1, column 2: .* is not a number"),
    ],
)
def test_what_is_unclear_is_refused(text, message):
    with pytest.raises(InvalidArgumentError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "part", "message"),
    [
        (LABELLED, "nam", "no column 'nam'.* Did you mean 'name'"),
        ("Ann,1\nBo,3,4\nCy,5,6\n", "3", "line 1, column 3: the cell is empty"),
        ("PRICE,WEIGHT\n1,2\n", "price", "Did you mean 'PRICE'"),
        (LABELLED, "4", "no column '4'; give a name, or a number from 1 to 3"),
        ("a,a\n1,2\n", "a", "several columns 'a'"),
        (f"{LABELLED}Total,4.5,6\n", "a", "line 4 sums up the others"),
        ("town,2020,2021\nYork,5,6\n", "2,3", "line 1 may be a header of numbers"),
    ],
)
def test_a_wrong_choice_of_columns(text, part, message):
    with pytest.raises(InvalidArgumentError, match=message):
        read(text, part)


def test_two_columns_that_could_be_decimal_commas_come_with_a_warning(capsys):
    assert_array_equal(read("1,2\n3,4\n"), [[1, 2], [3, 4]])
    assert "--csv-decimal ," in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        # What pandas writes with index=False, header=False, some rows, or numbers for names.
        ("0,1\n1e-05,2.0\n3.0,4.0\n", {"skip": 1}),
        ("0,2\n1e-05,2.0\n3.0,4.0\n", {"skip": 1}),
        ("0,1\n1e-05,2\n3.0,4\n", {"skip": 1}),
        ("0,1e-05,2.0\n1,3.0,4.0\n", {"labels": 1}),
        (",a,b\n1,1e-05,2.0\n3,3.0,4.0\n", {"labels": 1}),
        (",index,a,b\n0,0,1e-05,2.0\n1,1,3.0,4.0\n", {"labels": 2}),
        (",0,2\n0,1e-05,2.0\n1,3.0,4.0\n", {"skip": 1, "labels": 1}),
        # What R writes with col.names=FALSE, after read.csv, or with years for names.
        ('"1" 1e-05 2\n"2" 3 4\n', {"labels": 1}),
        ('"X","a","b"\n1,1e-05,2\n2,3,4\n', {"labels": 1}),
        ('"2020" "2021"\n"1" 1e-05 2\n"2" 3 4\n', {"skip": 1, "labels": 1}),
    ],
)
def test_numbers_that_may_be_labels_are_refused_with_the_flags_that_settle_it(text, flags):
    advice = ".*".join(f"--csv-{flag} {value}" for flag, value in flags.items())
    with pytest.raises(InvalidArgumentError, match=advice):
        read(text)
    assert_array_equal(read(text, **flags), [[1e-5, 2], [3, 4]])


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";"])
def test_what_numpy_writes_is_read_exactly(rng, delimiter):
    x, text = rng.normal(size=(300, 4)) * 10.0 ** rng.integers(-300, 300, (300, 4)), io.StringIO()
    np.savetxt(text, x, delimiter=delimiter, header="four columns")
    assert_array_equal(read(text.getvalue()), x)


PIECES = [
    "1",
    "05",
    "234",
    "2020",
    ",",
    ";",
    "\t",
    " ",
    ".",
    "\n",
    '"',
    "-",
    "e",
    "abc",
    "# ",
    "nan",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from([None, "1", "abc"]))
def test_any_text_is_a_table_or_is_refused(text, part):
    try:
        table = read(text, part)
    except InvalidArgumentError:
        return
    assert table.size
    assert table.dtype == np.float64
