"""What each kind of stage does on one block."""

from ....ir.kernels import Reduce, Scan
from .blocking import Nest
from .builder import FusedBuilder
from .maps import write_map
from .nest import Walk
from .reductions import reduce_lines, sum_across_rows
from .scans import write_scan


def write_stage(b: FusedBuilder, nest: Nest) -> None:
    kernel, walk = nest.stage.then, Walk(b, nest)
    if isinstance(kernel, Reduce):
        (sum_across_rows if nest.stage.crosses_rows else reduce_lines)(b, nest, kernel)
    elif isinstance(kernel, Scan):
        write_scan(b, walk, kernel)
    else:
        write_map(b, nest)
