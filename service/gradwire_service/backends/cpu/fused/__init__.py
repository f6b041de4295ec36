"""Fused kernels: one function, which takes a block of rows through a loop nest for each stage.

- packing: copies the columns that several stages read.
- blocking: chooses the size of a block, the layout of its memory, and each stage's vector axis.
- builder: where the buffers are, and which sizes are read from the table.
- access: loads and stores of a vector with any stride, and the copies that transpose a block.
- nest: the loops of one stage.
- joins: how those loops read a roll, a padding or a concatenation.
- maps, reductions and scans: what each kind of stage does in those loops.
- sums_at: the gradients of gathers, which are added up after a block's last stage.

No vector and no block is partial. The last of either is moved back until it fits, so a few elements
are computed twice, and only sums need a mask. Sums across rows are kept apart for each *piece*, a
run of blocks that depends on the shape alone, so results do not depend on the number of threads.
"""

from ....ir.kernels import Fused, Reduce
from ....ir.views import View
from ... import Launch
from ...cache import refuse_event_loop
from ...llvm import jit
from ..table import divide_up, pack
from ..threads import GRAIN, Threads, in_sequence, renumbered
from .access import transpose
from .blocking import Blocking, Nest, Scattering, Transposition, choose_blocking
from .builder import FusedBuilder
from .kept_terms import keeping_terms
from .maps import write_map
from .nest import Walk
from .packing import with_packed_columns
from .reductions import finish_totals, reduce_lines, sum_across_rows, totals_bytes
from .scans import write_scan
from .sums_at import clear_table, scatter, with_local_terms

_ROWS, _TOTALS = 1, 2  # the parts of the function that a launch runs, as bits
_AFFORDED_PIECES, _MOST_PIECES = 4, 64
_WORK_FOR_A_BYTE = 4  # of a further piece's totals, which have to be cleared and merged


def _write_step(b: FusedBuilder, step: Nest | Transposition | Scattering) -> None:
    if isinstance(step, Scattering):
        scatter(b, step)
    elif isinstance(step, Transposition):
        transpose(b, step)
    elif isinstance(then := step.stage.then, Reduce):
        (sum_across_rows if step.stage.crosses_rows else reduce_lines)(b, step, then)
    elif then:
        write_scan(b, Walk(b, step), then)
    else:
        write_map(b, step)


def _write(kernel: Fused, blocking: Blocking, piece_bytes: int) -> FusedBuilder:
    b = FusedBuilder()
    parts, rows, blocks, pieces, shared = b.read_numbers(5)
    b.read_buffers(len(kernel.inputs) + len(kernel.outputs))
    memory, totals_size = b.scratch(), b.number(piece_bytes, 1 << 15)
    b.locals = memory + totals_size
    b.tapes = b.locals + b.number(blocking.local_bytes, 1 << 16)
    totals = b.select(pieces.equals(1), memory, b.address_of(shared))
    sums = [each for each in blocking.steps if isinstance(each, Nest) and each.stage.crosses_rows]

    with b.when((parts & _ROWS) > 0), b.loop(b.job.end, start=b.job.first) as piece:
        b.piece, b.totals = piece, totals + piece * totals_size
        for each in kernel.sums_at:
            clear_table(b, each)
        if sums:
            b.zero(b.totals, totals_size)
        with b.loop((piece + 1) * blocks // pieces, start=piece * blocks // pieces) as block:
            b.stop_if_cancelled()
            b.row = b.min(block * blocking.rows, rows - blocking.rows)
            b.repeated_rows, b.block_rows = block * blocking.rows - b.row, blocking.rows
            for step in blocking.steps:
                b.lanes = step.lanes
                _write_step(b, step)
    with b.when((parts & _TOTALS) > 0):
        b.row, b.totals = b.register(0), totals
        for nest in sums:
            b.lanes = nest.lanes
            finish_totals(b, nest, pieces, totals_size)
    return b


def prepare(threads: Threads, kernel: Fused) -> Launch:
    refuse_event_loop()
    kernel, terms = with_local_terms(kernel)
    packed = with_packed_columns(kernel)
    blocking = keeping_terms(packed, choose_blocking(packed, terms, kernel.block_room))
    views = [*kernel.inputs, *kernel.outputs]
    piece_bytes = sum(totals_bytes(each) for each in blocking.steps if isinstance(each, Nest))
    pieces = blocks = divide_up(kernel.rows, blocking.rows)
    if kernel.sums_at:
        pieces = kernel.sums_at[0].tables.shape[0]
    elif piece_bytes:
        repaid = max(kernel.work // (_WORK_FOR_A_BYTE * piece_bytes), _AFFORDED_PIECES)
        fitting = kernel.totals_room // piece_bytes
        most = min(kernel.work // GRAIN, repaid, fitting, _MOST_PIECES, blocks)
        pieces = 1 << max(most.bit_length() - 1, 0)  # which threads can share evenly
    b = _write(kernel, blocking, piece_bytes)
    code, scratch = jit.load_written(b), piece_bytes + blocking.local_bytes + b.tape_bytes
    most_threads = max((kernel.block_room + kernel.totals_room) // max(scratch, 1), 2)

    def launch(parts: int, views: list[View], shared: int = 0) -> Launch:
        places = (number for view in views for number in (view.buffer, view.offset))
        table = pack(parts, kernel.rows, blocks, pieces, shared, *places, *b.numbers)
        if parts == _TOTALS:
            return threads.launch(code, table, 1, GRAIN)
        work = kernel.work if blocks > 1 else min(kernel.work, GRAIN)
        return threads.launch(code, table, pieces, work, scratch, most_threads)

    if not piece_bytes or pieces == 1:
        return launch(_ROWS | _TOTALS, views)
    launches = [launch(parts, renumbered(views), len(views)) for parts in (_ROWS, _TOTALS)]
    return in_sequence(views, [pieces * piece_bytes], launches)
