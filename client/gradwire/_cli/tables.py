"""Tables of numbers in CSV and TSV, as spreadsheets, programs and people save them."""

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._core.errors import InvalidArgumentError, brief
from .._core.fields import nearest
from . import cells

_COMMENT = re.compile(r"#(\s|$)")
_LETTER = re.compile(r"[^\W\deE]")  # other than an exponent's
_QUOTED = re.compile(r'"[^"]*"')
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")
_FRACTION = re.compile(r"(?<![\w.])[0-9]+[.,][0-9]+(?![.\d])")
_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.I)
_SAMPLE_LINES = 200  # that the delimiter and the width are judged by
_FIRST_YEAR = 1900
_CHOOSE = "Choose the columns after a colon, as in FILE:2,3 or FILE:name,name"


class Options(NamedTuple):
    decimal: str | None = None  # "." or ","
    skip: int | None = None  # lines at the top


class _Row(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at its end

    @property
    def has_values(self) -> bool:
        return any(map(cells.is_value, self.cells))


def _wrong(row: _Row, reason: str) -> Exception:
    return InvalidArgumentError(f"line {row.line} {reason}")


def _warn(message: str) -> None:
    print(f"gradwire: {message}", file=sys.stderr)


def _delimiter(lines: Sequence[str], format: str, decimal: str | None) -> str:
    """Judged by the lines of numbers, since a title may hold any punctuation."""
    sample = [line for line in lines[-_SAMPLE_LINES:] if not _COMMENT.match(line)]
    sample = [line for line in sample if re.search("[0-9]", line)] or sample
    sample = [line for line in sample if not _LETTER.search(line)] or sample
    quoted = any('"' in line for line in sample)
    text = "\n".join(_QUOTED.sub("q", line).strip(" \r\n") for line in sample)
    commas = "," if quoted or not (decimal == "," or format == "tsv") else ""
    spaces = " " if re.search("[0-9.] +[-+.0-9]", text) else ""
    return next((each for each in f"\t;|{commas}{spaces}" if each in text), commas or "\t")


def _split(lines: Sequence[str], delimiter: str, skipped: int) -> list[_Row]:
    """A blank line has no cells. One of only delimiters, or of "", has one empty cell."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, start = [], 0
    try:
        for found in reader:
            if not _COMMENT.match(lines[start]):
                row = [cell.strip() for cell in found]
                while len(row) > 1 and not row[-1]:
                    row.pop()
                blank = not found[1:] and not lines[start].strip()
                rows.append(_Row(skipped + start + 1, [] if blank else row))
            start = reader.line_num
    except csv.Error as error:
        raise InvalidArgumentError(
            f"line {skipped + start + 1} has a stray quote: {error}"
        ) from None
    # Spreadsheets add empty rows at the end. But "" is how pandas writes a lone column's gap.
    while rows and not any(rows[-1].cells) and lines[rows[-1].line - skipped - 1].strip() != '""':
        rows.pop()
    return rows


def _counts(values: Sequence[str], start: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(values, start))


def _usual_width(rows: Sequence[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows[-_SAMPLE_LINES:] if row.has_values)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _has_label(row: _Row) -> bool:
    return bool(row.cells[0]) and not cells.is_value(row.cells[0])


def _find_header(rows: list[_Row]) -> tuple[_Row | None, list[_Row]]:
    """The last line of text above the numbers, and the rows below it."""
    header, start, width = None, 0, _usual_width(rows)
    for place, row in enumerate(rows):
        if not any(row.cells):
            continue
        first, *rest = row.cells
        # A title may hold a number, such as a date, after its text. But so does a labelled row.
        is_title = _has_label(row) and not _has_label(rows[-1]) and len(row.cells) != width
        below_names = header is not None and len(header.cells) == width
        numbered_by_pandas = not first and not header and len(rest) > 1 and _counts(rest, 0)
        if row.has_values and not numbered_by_pandas and (below_names or not is_title):
            if width > 1:
                return header, rows[place:]
            # In a lone column, a blank line under the name, or a "", may be the first value.
            return header, rows[start:] if header else [*dropwhile(lambda r: not r.cells, rows)]
        if width == 1 and _FRACTION.search(first):
            raise _wrong(row, f"may be a title or a value. For a title, give --csv-skip {row.line}")
        header, start = row, place + 1
    raise InvalidArgumentError("there is no line of numbers in it")


def _check_first_row(line: int, first: Sequence[str], below: Sequence[str]) -> None:
    """Years may be the columns' names, and so may 0, 1, 2 above fractions, as pandas writes."""
    if not (below and re.fullmatch("[0-9]{1,4}", first[0]) and _counts(first, int(first[0]))):
        return
    years = int(first[0]) >= _FIRST_YEAR and len(first) > 1
    if years or (first[0] == "0" and all("." in cell or "," in cell for cell in below)):
        advice = f"Give --csv-skip {line} if it is a header, or --csv-skip {line - 1} if it is data"
        raise InvalidArgumentError(f"line {line} may be a header of numbers. {advice}")


def _check_commas(header: _Row | None, rows: Sequence[_Row], lines: Sequence[str]) -> None:
    """A spreadsheet does not quote decimal commas in a lone column, so 1,5 may be two cells."""
    pairs = [row for row in rows if _DECIMAL_COMMA.fullmatch(lines[row.line - 1].strip())]
    if not pairs or (header and len(header.cells) > 1):
        return
    others = [row for row in rows if len(row.cells) > 1]
    if len(others) > len(pairs):
        return
    advice = "Give --csv-decimal , for one column, or --csv-decimal . for two"
    padded = any(re.match("0[0-9]", row.cells[1]) for row in pairs)
    if header or padded or len(pairs) < sum(bool(row.cells) for row in rows):
        raise _wrong(pairs[0], f"may be two numbers, or one with a decimal comma. {advice}")
    _warn(
        f"line {pairs[0].line} and the rest are read as two columns of whole numbers; "
        "if those are decimal commas, give --csv-decimal ,"
    )


def _check_widths(header: _Row | None, rows: Sequence[_Row], width: int) -> None:
    model = header or next(row for row in rows if len(row.cells) == width)
    for row in rows:
        if len(row.cells) > width:
            raise _wrong(row, f"has {len(row.cells)} cells, but line {model.line} has {width}")


def _chosen(part: str, names: Sequence[str], width: int) -> list[int]:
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


def _unless_chosen(header: _Row | None, rows: Sequence[_Row], width: int) -> list[int]:
    """Every column, except an empty margin on the left, and the row numbers of pandas and R."""
    names = header.cells if header else [""] * width
    first = 0
    while first < width - 1 and not names[first]:
        column = ["".join(row.cells[first : first + 1]) for row in rows]
        if any(column) and not header:
            break
        if header and any(column) and not (_counts(column, 0) or _counts(column, 1)):
            reason = f"gives column {first + 1} no name, so that may hold the rows' labels"
            raise _wrong(header, f"{reason}. {_CHOOSE}")
        first += 1
    return list(range(first, width))


def _advice(rows: Sequence[_Row], row: int, column: int) -> str:
    """For a cell that is not a number, by whether its row or its column is the odd one."""
    others = ["".join(each.cells[column : column + 1]) for each in rows[:_SAMPLE_LINES]]
    if len(rows[row].cells) > 1 and not any(re.fullmatch(r"[-+.,\d]+", cell) for cell in others):
        return f". {_CHOOSE}"
    return "" if row else f". If the line is not data, give --csv-skip {rows[0].line}"


def _lines(content: bytes) -> list[str]:
    # Only names can be spoilt by another 8-bit encoding, since numbers are ASCII.
    text = content.decode("utf-8-sig", "replace")
    if "\0" in text:
        raise InvalidArgumentError('this is not text in UTF-8; save it as "CSV UTF-8"')
    # csv.writer on Windows ends lines with \r\r\n, unless it is told otherwise.
    return io.StringIO(text.replace("\r\r\n", "\n"), None).readlines()


def read(content: bytes, format: str, part: str | None, options: Options) -> NDArray[Any]:
    """The columns that `part` lists, or all. As in np.loadtxt, one row or column is a vector."""
    lines, skipped = _lines(content), options.skip or 0
    delimiter = _delimiter(lines[skipped:], format, options.decimal)
    header, rows = _find_header(_split(lines[skipped:], delimiter, skipped))
    if delimiter == "," and not options.decimal:
        _check_commas(header, rows, lines)
    widest = max(len(row.cells) for row in rows)
    if widest > 1:
        rows = [row for row in rows if row.cells]
        if header and (delimiter == " " and len(header.cells) != widest):
            header = None  # a title, whose words only look like cells
        if header and (sum(map(bool, header.cells)) == 1 and len(header.cells) < widest):
            header = None
    elif header and header.line > skipped + 1 and lines[header.line - 2].strip():
        _warn(f"line {header.line} is read as the column's name, and not as a missing value")
    width = len(header.cells) if header else _usual_width(rows)
    _check_widths(header, rows, width)

    names = header.cells if header else []
    columns = _chosen(part, names, width) if part else _unless_chosen(header, rows, width)
    if len(rows) > 1 and any(map(_TOTAL.fullmatch, rows[-1].cells)):
        raise _wrong(rows[-1], "sums up the others; delete it")
    flat = [row.cells[k] if k < len(row.cells) else "" for row in rows for k in columns]
    if not header and options.skip is None:
        _check_first_row(rows[0].line, flat[: len(columns)], flat[len(columns) :])
    try:
        array = cells.to_array(flat, delimiter, options.decimal)
    except cells.CellError as error:
        row, place = divmod(error.index, len(columns))
        column, cell = columns[place], flat[error.index]
        advice = _advice(rows, row, column) if error.reason == "is not a number" else ""
        where = f"line {rows[row].line}, column {column + 1}"
        raise InvalidArgumentError(
            f"{where}: {brief(cell) if cell else 'the cell'} {error.reason}{advice}"
        ) from None
    return array if 1 in (len(rows), len(columns)) else array.reshape(len(rows), -1)
