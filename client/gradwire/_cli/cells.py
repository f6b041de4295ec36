"""The cells of a table as numbers. One that could be read in two ways is refused."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BOOLEANS = {"true": True, "false": False}
_NON_FINITE = r"[+-]?(?:nan|inf|infinity)"
# Cells that stand for a value though they are words: what programs and people write for a gap.
_VALUE_WORD = re.compile(
    rf"{_NON_FINITE}|true|false|n[/.]?a\.?|<na>|null|none|missing|unknown"
    r"|#[a-z/0]+[!?]|#n/a|[-?.\u2013\u2014]+",
    re.I,
)
_WORD = re.compile(r"[^\W\d]{3}")
_STARTS_AS_A_NUMBER = re.compile(r"\W*\d")
_OTHER_MARK = {".": ",", ",": "."}
_GROUPING = "'\u2019\xa0\u202f"  # besides whichever of "." and "," is not the decimal mark
_EITHER = r"[+-]?[1-9][0-9]{{0,2}}[{}][0-9]{{3}}"  # as 1,234 may be a thousand, or about one


class CellError(Exception):
    def __init__(self, index: int, reason: str) -> None:
        self.index, self.reason = index, reason


def is_value(cell: str) -> bool:
    """Whether a cell is data, however badly written, and so not a column's name or a title."""
    numeric = _STARTS_AS_A_NUMBER.match(cell) and not _WORD.search(cell)
    return bool(numeric or _VALUE_WORD.fullmatch(cell))


def is_number(cell: str, marks: str = ".,") -> bool:
    """Whether a cell is a boolean, or a number with one of these decimal marks."""
    cell = cell.strip().lower().replace("\u2212", "-")
    return cell in _BOOLEANS or any(re.fullmatch(_number(mark), cell) for mark in marks)


def _number(mark: str) -> str:
    """The pattern of a number with this decimal mark."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[mark]}{_GROUPING}][0-9]{{3}})+"
    fraction = r"\.[0-9]*" if mark == "." else ",[0-9]+"
    digits = rf"(?:[0-9]+|{grouped})(?:{fraction})?|[{mark}][0-9]+"
    return rf"[+-]?(?:{digits})(?:e[+-]?[0-9]+)?|{_NON_FINITE}"


def _first(pattern: str, text: str) -> int | None:
    """The index of the first cell, of one to a line, where `pattern` matches at the start."""
    match = re.search(f"^{pattern}", text, re.M | re.I | re.A)
    return text.count("\n", 0, match.start()) if match else None


def _decimal_mark(text: str, delimiter: str) -> str:
    """The mark of the first number that can be read in only one way."""
    point, comma = _number("."), _number(",")
    only = {".": rf"(?=(?:{point})$)(?!(?:{comma})$)", ",": rf"(?=(?:{comma})$)(?!(?:{point})$)"}
    proofs = {mark: _first(pattern, text) for mark, pattern in only.items()}
    if found := [(index, mark) for mark, index in proofs.items() if index is not None]:
        return min(found)[1]
    # Semicolons come from places where 1.234 is a thousand. Elsewhere a point is decimal.
    doubtful = _first(_EITHER.format(".," if delimiter == ";" else ",") + "$", text)
    if doubtful is not None:
        reason = "may have a decimal mark or a thousands separator; give --csv-decimal , or ."
        raise CellError(doubtful, reason)
    return "."


def to_array(cells: Sequence[str], delimiter: str, mark: str | None) -> NDArray[Any]:
    """A flat array of float64, or of bool if every cell is true or false."""
    if all(cell.lower() in _BOOLEANS for cell in cells):
        return np.array([_BOOLEANS[cell.lower()] for cell in cells])
    text = "\n".join(cells)
    if text.count("\n") >= len(cells):
        raise CellError(next(k for k, cell in enumerate(cells) if "\n" in cell), "is not a number")
    text = text.replace("\u2212", "-")
    if mark is None:
        mark = _decimal_mark(text, delimiter) if "," in text or delimiter == ";" else "."
    if (index := _first(rf"(?!(?:{_number(mark)})$)", text)) is not None:
        if not cells[index]:
            raise CellError(index, "is empty; fill it in, or write NaN")
        if cells[index].lower() not in _BOOLEANS and is_number(cells[index], _OTHER_MARK[mark]):
            raise CellError(index, f"does not have the table's decimal mark, which is '{mark}'")
        raise CellError(index, "is not a number")
    for separator in _OTHER_MARK[mark] + _GROUPING:
        text = text.replace(separator, "")
    return np.array(text.replace(",", ".").split("\n"), np.float64)
