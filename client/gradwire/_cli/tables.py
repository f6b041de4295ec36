"""Tables of numbers in CSV and TSV. Where numbers may be labels, a flag has to settle it."""

import csv
import io
import re
import sys
from itertools import dropwhile
from statistics import mode, multimode
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._core.errors import InvalidArgumentError, brief
from .._core.fields import nearest
from . import cells

_COMMENT = re.compile(r"#(\s|$)")
_NO_NAME = re.compile(r"|Unnamed: [0-9.]+")  # the second is what pandas reads the first as
_QUOTED_LABEL = re.compile(r'"(?!-?\d+,\d)[^"]*"[^"]+')  # a row as R writes it
_INDEX_NAMES = "index", "X", "...1"  # what pandas and R may call saved row numbers
_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.I)
_SAMPLE_LINES = 200  # that the delimiter and the width are judged by


class Options(NamedTuple):
    decimal: str | None = None  # "." or ","
    skip: int | None = None  # lines at the top
    labels: int | None = None  # columns on the left


class _Row(NamedTuple):
    line: int
    text: str
    cells: list[str]  # without the empty ones at its end. A blank line has none.

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def has_label(self) -> bool:
        return bool(self.cell(0)) and not cells.is_value(self.cells[0])

    def error(self, reason: str) -> Exception:
        return InvalidArgumentError(f"line {self.line} {reason}")


def _delimiter(lines: list[str], commas_are_decimal: bool) -> str:
    """The one that best parts numbers on the most lines, since text may hold any punctuation."""
    sample = [line[:200].strip(" \n") for line in reversed(lines[-_SAMPLE_LINES:])]
    sample = [line for line in sample if re.search(r"\d", line) and not _COMMENT.match(line)]
    marks = "\t;|" if commas_are_decimal and not re.search('",|,"', "\n".join(sample)) else "\t;|,"

    def best(line: str) -> str:
        parts = {mark: next(csv.reader([line], delimiter=mark)) for mark in f"{marks} "}
        found = [mark for mark in marks if parts[mark][1:]] or [
            " " if parts[" "][1:] else marks[-1]
        ]
        return max(found, key=lambda mark: sum(map(len, filter(cells.is_number, parts[mark]))))

    return mode(map(best, sample)) if sample else ","


def _split(lines: list[str], delimiter: str, skipped: int) -> list[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, start = [], 0
    try:
        for found in reader:
            row = _Row(skipped + start + 1, lines[start].strip(), [cell.strip() for cell in found])
            while len(row.cells) > bool(row.text or found[1:]) and not row.cells[-1]:
                row.cells.pop()
            rows.append(row)
            start = reader.line_num
    except csv.Error as error:
        detail = f"line {skipped + start + 1} has a stray quote: {error}"
        raise InvalidArgumentError(detail) from None
    rows = [row for row in rows if not _COMMENT.match(row.text)]
    # Spreadsheets add empty rows at the end. But "" is how pandas writes a lone column's gap.
    while rows and not any(rows[-1].cells) and rows[-1].text != '""':
        rows.pop()
    return rows


def _counts(values: list[str], start: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(values, start))


def _find_data(rows: list[_Row]) -> tuple[list[_Row], list[_Row], int]:
    """The titles and the header, the rows below them, and the usual width of those."""
    widths = [len(r.cells) for r in rows[-_SAMPLE_LINES:] if any(map(cells.is_value, r.cells))]
    width, start = max(multimode(widths), default=0), 0
    for place, row in enumerate(rows):
        if not any(row.cells):
            continue
        # A title may hold a number, such as a date, after its text. But so does a labelled row.
        is_under_header = start and len(rows[start - 1].cells) == width
        is_title = row.has_label and not rows[-1].has_label and len(row.cells) != width
        named = [*dropwhile(_NO_NAME.fullmatch, row.cells)]
        is_pandas_header = named != row.cells and rows[-1].cell(0) and _counts(named, 0)
        is_data = is_under_header or not (is_title or is_pandas_header)
        if is_data and any(map(cells.is_value, row.cells)):
            if width > 1:
                return rows[:start], [each for each in rows[place:] if each.cells], width
            # In a lone column, a blank line under the name may be a missing value.
            below = rows[start:] if start else [*dropwhile(lambda r: not r.cells, rows)]
            return rows[:start], below, 1
        start = place + 1
    raise InvalidArgumentError("there is no line of numbers in it")


def _names(top: list[_Row], rows: list[_Row], width: int, delimiter: str) -> list[str]:
    """The columns' names, with "" for an unnamed one. There are none under a mere title."""
    if not top:
        return []
    last = top[-1]
    names = ["" if _NO_NAME.fullmatch(name) else name for name in last.cells]
    is_under_a_word = len(top) > 1 and top[-2].text.isidentifier()
    if width == 1 and (is_under_a_word or re.search(r"(?<!\S)\d+[.,]\d+(?!\S)", last.text)):
        raise last.error(f"may be a title or a value. For a title, give --csv-skip {last.line}")
    if len(names) == width - 1:  # R's header has no cell for the rows' labels
        is_list = len(names) > 1 and (delimiter != " " or rows[0].cell(0).isdigit())
        if is_list or (last.text.startswith('"') and rows[0].text.startswith('"')):
            return ["", *names]
    if delimiter == " ":
        return names if len(names) == width else []
    return [] if sum(map(bool, names)) == 1 and len(names) < width else names


def _check_commas(rows: list[_Row], has_title: bool) -> None:
    """A spreadsheet does not quote decimal commas in a lone column, so 1,5 may be one number."""
    pairs = [row for row in rows if len(row.cells) > 1]
    if not pairs or not all(cells.is_number(row.text, ",") for row in pairs):
        return
    advice = "Give --csv-decimal . for two columns, or --csv-decimal , for one"
    if has_title or len(pairs) < len(rows) or any(re.search(r",0\d", row.text) for row in pairs):
        raise pairs[0].error(f"may be two numbers, or one with a decimal comma. {advice}")
    print(f"gradwire: {pairs[0].text} is read as two numbers. {advice}", file=sys.stderr)


def _chosen(part: str, names: list[str], width: int) -> list[int]:
    columns = []
    for name in [part] if part in names else map(str.strip, part.split(",")):
        if names.count(name) == 1:
            columns.append(names.index(name))
        elif re.fullmatch("[0-9]{1,9}", name) and 1 <= int(name) <= width:
            columns.append(int(name) - 1)
        else:
            hint = f". {nearest(name, names)}" if names and name not in names else ""
            amount = "several columns" if name in names else "no column"
            raise InvalidArgumentError(
                f"it has {amount} {brief(name)}; give a name, or a number from 1 to {width}{hint}"
            )
    return columns


def _label_columns(names: list[str], rows: list[_Row], width: int) -> int:
    """How many columns on the left are an empty margin, or row numbers with no name."""
    for k, name in enumerate(names[:-1] or [None] * (width - 1)):
        column = [row.cell(k) for row in rows]
        numbered = _counts(column, 0) or _counts(column, 1)
        quoted = not k and all(_QUOTED_LABEL.fullmatch(row.text) for row in rows)
        if (name == "" and (numbered or quoted)) or not (name or any(column)):
            continue
        # With no header, 1 above 2 is as likely to be the corner of a small matrix.
        is_index = quoted or (numbered and column not in (["0"], ["1"], ["1", "2"]))
        if name == "" or (name in _INDEX_NAMES and numbered) or (name is None and is_index):
            advice = f"Give --csv-labels {k + 1} if it does, or --csv-labels {k} if it is data"
            raise InvalidArgumentError(f"column {k + 1} may hold the rows' labels. {advice}")
        return k
    return width - 1


def _check_first_row(row: _Row, first: list[str], below: list[str]) -> None:
    """Refuse 0, 1, 2 as pandas writes, years, and the only row of whole numbers."""
    if below and all(map(str.isdigit, first)) and len(set(first)) == len(first):
        signs = (
            all(re.fullmatch(r"(19|20)\d\d", cell) for cell in first),
            not any(cell.lstrip("+-").isdigit() for cell in below),
        )
        if _counts(first, 0) or (any(signs) if len(first) > 1 else all(signs)):
            advice = f"--csv-skip {row.line} if it is, or --csv-skip {row.line - 1} if it is data"
            raise row.error(f"may be a header of numbers. Give {advice}")


def read(content: bytes, format: str, part: str | None, options: Options) -> NDArray[Any]:
    """The columns that `part` lists, or all. As in np.loadtxt, one row or column is a vector."""
    # Only names can be spoilt by another 8-bit encoding, since numbers are ASCII.
    text = content.decode("utf-8-sig", "replace")
    if "\0" in text:
        raise InvalidArgumentError('this is not text in UTF-8; save it as "CSV UTF-8"')
    # csv.writer on Windows ends lines with \r\r\n, unless it is told otherwise.
    lines = io.StringIO(text.replace("\r\r\n", "\n"), None).readlines()[options.skip :]
    delimiter = _delimiter(lines, options.decimal == "," or format == "tsv")
    top, rows, width = _find_data(_split(lines, delimiter, options.skip or 0))
    names = _names(top, rows, width, delimiter)
    if delimiter == "," and len(names) < 2 and not options.decimal:
        _check_commas(rows, bool(top))
    width = len(names) or width
    if wide := next((row for row in rows if len(row.cells) > width), None):
        raise wide.error(f"has {len(wide.cells)} cells, but the table has {width} columns")
    if len(rows) > 1 and any(map(_TOTAL.fullmatch, rows[-1].cells)):
        raise rows[-1].error("sums up the others; delete it")

    if part:
        columns = _chosen(part, names, width)
    else:
        labels = _label_columns(names, rows, width) if options.labels is None else options.labels
        if not (columns := list(range(labels, width))):
            raise InvalidArgumentError(f"--csv-labels {labels} leaves none of its {width} columns")
    flat, count = [row.cell(k) for row in rows for k in columns], len(columns)
    if not names and options.skip is None:
        _check_first_row(rows[0], flat[:count], flat[count:])
    try:
        array = cells.to_array(flat, delimiter, options.decimal)
    except cells.CellError as error:
        row, place = divmod(error.index, count)
        cell = brief(flat[error.index]) if flat[error.index] else "the cell"
        detail = f"line {rows[row].line}, column {columns[place] + 1}: {cell} {error.reason}"
        if count > 1 and not any(map(cells.is_number, flat[place::count])):
            detail += ". Choose the columns after a colon, as in FILE:2,3 or FILE:name,name"
        elif not (row or names or cells.is_number(flat[error.index])):
            detail += f". For a header, give --csv-skip {rows[0].line}; for labels, --csv-labels 1"
        raise InvalidArgumentError(detail) from None
    return array if 1 in (len(rows), count) else array.reshape(len(rows), count)
