"""The files that `gradwire call` reads and writes."""

import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gradwire._cli import main

X = np.array([[1.5, 2], [3, 4]])
PRODUCTS = [1.5, 3, 3, 12]


@pytest.fixture
def call(server, tmp_path, monkeypatch, capsysbinary):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADWIRE_URL", server.url)
    np.save("x.npy", X)
    np.savez("one.npz", X)
    np.savez_compressed("both.npz", x=X, out_grad=np.ones((2, 2)))

    def call(command, stdin=b"", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        assert main(["call", *command.split()]) == status
        printed = capsysbinary.readouterr()
        return printed.err.decode() if status else printed.out

    return call


def data(printed):
    return json.loads(printed)["data"]


def test_every_format_from_a_file_and_from_a_pipe(call, http):
    def saved(name, path, body, **headers):
        Path(name).write_bytes(http.post(path, json=body, headers=headers).content)

    Path("x.csv").write_text("Title\na;b\n1,5;2\n3;4\n")
    Path("x.TSV").write_text("1.5\t2\n3\t4\n")
    Path("x.txt").write_text("1.5 2\n3 4\n")
    Path("x.json").write_text(json.dumps(X.tolist()), "utf-8-sig")
    same = {"x": X.tolist(), "y": 0}
    saved("reply.json", "/v1/ops/add/forward", same)
    saved("reply.msgpack", "/v1/ops/add/forward", same, accept="application/msgpack")
    saved("run.json", "/v1/run", {"inputs": {"w": X.tolist()}, "fetch": ["w"], "store": True})
    files = sorted(Path().iterdir())
    assert len(files) == 10
    for path in files:
        assert data(call(f"cumprod {path} --dim 1")) == PRODUCTS, path
        assert data(call("cumprod - --dim 1", path.read_bytes())) == PRODUCTS, path


def test_parts_of_a_file(call):
    archive, gradient = Path("both.npz").read_bytes(), [3, 1.5, 5, 3]
    assert data(call("cumprod_grad both.npz --dim 1")) == gradient
    assert data(call("cumprod_grad x.npy --out-grad both.npz --dim 1")) == gradient
    assert data(call("cumprod_grad -:x --out-grad -:out_grad --dim 1", archive)) == gradient
    assert data(call("cumprod both.npz:out_grad --dim 1")) == [1] * 4
    Path("t.csv").write_text("name,price,place\nAnn,2.5,1\nBo,7,0\n")
    assert data(call("take t.csv:price --indices t.csv:place --axis 0")) == [7, 2.5]
    assert data(call("cumprod - --csv-decimal , --csv-skip 1", b"9\n1,5\n2\n")) == [1.5, 3]
    assert data(call("cumprod - --csv-labels 1", b"0,1.5\n1,2\n")) == [1.5, 3]


def test_a_tables_gradient_takes_the_dtype_of_x(call):
    np.save("narrow.npy", X.astype(np.float32))
    printed = json.loads(call("cumprod_grad narrow.npy --out-grad - --dim 1", b"1;1\n1;1\n"))
    assert (printed["dtype"], printed["data"]) == ("float32", [3, 1.5, 5, 3])


@pytest.mark.parametrize("format", ["json", "npy", "npz", "csv", "tsv"])
def test_what_it_writes_it_reads_exactly(call, format):
    values = np.array([[0.1, -1e-310, np.nan], [np.inf, -0.0, 1 / 3]])
    np.save("values.npy", values)
    call(f"negative values.npy -o out.{format}")
    piped = call(f"negative values.npy --output-format {format}")
    for source in f"out.{format}", "-":
        call(f"negative {source} -o back.npy", piped)
        assert_array_equal(np.load("back.npy"), values, strict=True)
        assert np.signbit(np.load("back.npy")[1, 1])


def test_csv_output(call):
    assert call("cumprod x.npy --dim 1 --output-format csv -o -") == b"1.5,3.0\n3.0,12.0\n"
    assert call("sum x.npy --axis 0 --output-format csv") == b"4.5\n6.0\n"
    assert call("sum x.npy --output-format tsv") == b"10.5\n"
    call("less x.npy --y - -o mask.csv", b"[2.5]")
    assert data(call("logical_not mask.csv")) == [False, False, True, True]


def test_two_results(call):
    command = "multiply_grad x.npy --y both.npz:out_grad --out-grad x.npy"
    assert data(call("negative -:2", call(command))) == (-X * X).ravel().tolist()
    call(f"{command} -o g.csv")
    assert_array_equal(np.loadtxt("g.y_grad.csv", delimiter=","), X * X)
    call(f"{command} -o g.npz")
    with np.load("g.npz") as archive:
        assert_array_equal([archive["x_grad"], archive["y_grad"]], [X, X * X])
    assert "give -o" in call(f"{command} --output-format csv", status=1)
    assert "choose one for x, as in g.npz:x_grad" in call("digamma g.npz", status=1)


def test_what_is_wrong_is_named(call, http):
    np.savez("objects.npz", x=np.array([{}]))
    np.savez("none.npz")
    np.save("cube.npy", np.ones((2, 2, 2)))
    Path("cut.npz").write_bytes(Path("both.npz").read_bytes()[:100])
    Path("gap.csv").write_text("a,b\n1,2\n,4\n")
    Path("error.json").write_bytes(http.post("/v1/ops/diag/forward", json={}).content)
    Path("kept.json").write_text('{"out": {"id": "t1", "dtype": "float64", "shape": []}}')
    with zipfile.ZipFile("book.xlsx", "w") as book:
        book.writestr("[Content_Types].xml", "<Types/>")
        book.writestr("xl/workbook.xml", "<workbook/>")
    for command, words in {
        "digamma objects.npz": "objects.npz: 'x' is not an array of numbers",
        "digamma none.npz": "no tensor in it",
        "digamma cut.npz": "cut.npz: not a .npz file",
        "digamma book.xlsx": "book.xlsx: a ZIP archive that is not .npz",
        "digamma both.npz:outgrad": "Did you mean 'out_grad'",
        "digamma x.npy:x": "leave out :x",
        "digamma missing.csv:a": "'missing.csv'",
        "digamma gap.csv": "gap.csv: line 3, column 1: the cell is empty",
        "digamma -": "standard input: there is no line of numbers",
        "digamma error.json": "reports an error: 'diag needs the tensor x",
        "digamma kept.json": "stayed on the server",
        "digamma cube.npy -o out.csv": "at most two axes",
        "cumprod x.npy --dtype complex64 -o out.csv": "a table holds real numbers",
    }.items():
        assert words in call(command, status=1)
    assert not Path("out.csv").exists()
