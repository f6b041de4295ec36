"""Sums at indices, of terms that are in a block's local buffers: see `Fused.sums_at`."""

from contextlib import nullcontext

from ....formulas.elements import Words
from ....ir.kernels import Fused, SumAt
from ....ir.views import View
from ...llvm.builder import WIDTH, Register
from ..indexing import Scatter
from . import access
from .blocking import Scattering
from .builder import FusedBuilder


def with_local_terms(kernel: Fused) -> tuple[Fused, list[View]]:
    """The kernel with the terms of its sums in local buffers, and each sum's as (rows, columns)."""
    row_bytes, found = kernel.row_bytes, {}
    for each in kernel.sums_at:
        if (place := each.tables.buffer) not in found:
            dtype = kernel.outputs[place - len(kernel.inputs)].dtype
            columns = each.indices.shape[1] * each.tables.shape[2]
            found[place] = View.of(~row_bytes, dtype, (kernel.rows, columns))
            row_bytes += found[place].nbytes // kernel.rows
            row_bytes += -row_bytes % 8

    def local(view: View) -> View:
        return view._replace(buffer=found[view.buffer].buffer) if view.buffer in found else view

    stages = tuple(s._replace(outputs=tuple(map(local, s.outputs))) for s in kernel.stages)
    terms = [found[each.tables.buffer] for each in kernel.sums_at]
    return kernel._replace(stages=stages, row_bytes=row_bytes), terms


def _table(b: FusedBuilder, of: SumAt) -> tuple[Register, Register]:
    """The address of this piece's, and its bytes."""
    size = b.number(8 * of.tables.strides[0], 0)
    return b.buffers[of.tables.buffer] + b.number(of.tables.offset, 0) + b.piece * size, size


def clear_table(b: FusedBuilder, of: SumAt) -> None:
    b.zero(*_table(b, of))


def scatter(b: FusedBuilder, step: Scattering) -> None:
    """The rows that the block before had too are left out."""
    of, terms, options = step.of, step.terms, dict(step.of.options)
    size, check = b.number(of.tables.shape[1], 0), b.number(options["check"], 0)
    indices, wrap = b.start_of(of.indices), size * int(options["counts_from_end"])
    fault, (table, _), start = b.buffers[of.fault], _table(b, of), b.start_of(terms)
    add = Scatter(b, "add_at", terms.dtype, of.indices.dtype, indices, size, wrap, fault, check)
    (rows, _), (down, across), itemsize = terms.shape, terms.strides, terms.dtype.itemsize
    each, width = of.indices.shape[1], of.tables.shape[2]
    if width == 1 and terms.is_contiguous:
        count = b.number(each) * rows
        with b.loop(count, WIDTH, b.repeated_rows * b.number(each)) as k:
            return add.elements(table, start, k, count)
    count, columns, apart = b.number(each), b.number(width), across * itemsize
    within_row = b.loop(count) if each > 1 else nullcontext(b.register(0))
    with b.loop(rows, start=b.repeated_rows) as row, within_row as k:
        first = start + row * (b.number(down) * itemsize) + k * columns * apart

        def load(column: Register) -> Words:
            return access.load(b, terms.dtype, first + column * apart, across)

        return add.row(table, columns, columns, row * count + k, load)
