"""The kinds of kernel. No view in one is empty, and the elements of an output are all distinct."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

from gradwire._core import DType

from ..formulas.composition import Size, composed, size_of_map
from ..formulas.elements import elementwise
from .views import View

K = TypeVar("K", bound=tuple[Any, ...])

_TABLE_GAP = 16  # float64 elements, which are two cache lines


class Recipe(NamedTuple):
    """How to make a kernel's formulas. Equal recipes give equal code, so they key the caches."""

    make: Callable[..., Any]
    arguments: tuple[Hashable, ...]

    def __call__(self) -> Any:
        return self.make(*self.arguments)


def copy_recipe(source: DType, target: DType) -> Recipe:
    """That of a Map which copies its input, and casts it if the dtypes differ."""
    return Recipe(elementwise, (None, (source,), target))


class Map(NamedTuple):
    """A function of the elements at each position of some views, which all have one shape.

    The recipe gives that function: from a stored element of each input, to a tuple with one of each
    output. An output may be the very same view as an input, and otherwise overlaps none.

    From a view of addresses, the function may load and store by itself: that is how it gathers and
    scatters. Nothing else is stored to an output of addresses, which only says what is written.
    """

    recipe: Recipe
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    checks: bool = False  # whether it checks indices, and so must run at every position


class Reduce(NamedTuple):
    """A `Reduction` over `axes` of the first input, which may have any strides.

    The output is contiguous, and has an element for each line. If the reduction spreads, a second
    input has that form instead, and the output is like the first input, which is then contiguous.
    """

    recipe: Recipe
    inputs: tuple[View, ...]
    outputs: tuple[View]
    axes: tuple[int, ...]


class Scan(NamedTuple):
    """A `OneWayScan` or a `TwoWayScan` along the middle axis of (outer, n, inner) views.

    All have the same strides: those of a contiguous array whose middle axis may have been cut short
    and reversed. The output of a one-way scan may be the very same view as an input.
    """

    recipe: Recipe
    inputs: tuple[View, ...]
    outputs: tuple[View]
    exclusive: bool = False


class Call(NamedTuple):
    """A routine of the backend's library. Each output is contiguous, and overlaps no input.

    - matmul(x, y) is batched as in NumPy, in float32 or float64. Each input's rows or columns are
      contiguous, and do not overlap.
    - masked_matmul(x, y, used) is the same, but one factor counts as 0 where it is neither finite
      nor used. The option `masks` has its number, and a second output is room for it.
    - narrow_matmul is either of those, with factors of one 16-bit float and a float32 result. Two
      last outputs are room for the factors in float32, which may have their last axes swapped.
    - add_at(x, indices, fault) adds x[:, k, :] to out[:, indices[k], :], in float64. out starts as
      zeros. x is float32, float64 or bool. The options are the number of the indices' `check`, and
      whether a negative one `counts_from_end`. That of a `SumAt` also has its `tables`, whose
      offset counts from x's.
    - max_at(x, indices, fault) likewise keeps the largest, or NaN. out starts as -inf.
    - The others are in backends/routines.py.
    """

    name: str
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    label: str = ""  # what an error about the values calls the program's step
    options: tuple[tuple[str, Any], ...] = ()


class Stage(NamedTuple):
    """A part of a Fused kernel. All its views have one shape, and the first axis is the rows.

    The recipe takes an element of each input, and gives one of each output. Or it gives one of each
    input of `then`, a Reduce or a Scan that writes the output, and of whose own views only the
    dtypes count. A view with an element for each line of a Reduce is broadcast along the lines. A
    Scan runs along axis 2.
    """

    recipe: Recipe
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    then: Reduce | Scan | None

    @classmethod
    def of(
        cls,
        steps: Iterable[tuple[Recipe, tuple[int, ...]]],
        results: Iterable[int],
        inputs: Iterable[View],
        outputs: Iterable[View],
    ) -> Self:
        """One with no `then`. Values are numbered as `composed` has them."""
        return cls(Recipe(composed, ((*steps,), (*results,))), (*inputs,), (*outputs,), None)

    @property
    def size(self) -> Size:
        """Of its elementwise steps."""
        return size_of_map(self.recipe, tuple(view.dtype for view in self.inputs))

    @property
    def steps(self) -> Any:
        """Those that its recipe composes, each of which is a Map's recipe and its arguments."""
        return self.recipe.arguments[0]

    @property
    def results(self) -> Any:
        """The number of the value that its recipe gives for each result."""
        return self.recipe.arguments[1]

    @property
    def crosses_rows(self) -> bool:
        """If so it is a sum, which no later stage reads."""
        return isinstance(self.then, Reduce) and 0 in self.then.axes


class SumAt(NamedTuple):
    """An add_at whose terms a Fused kernel makes. Buffers are numbered as in a stage."""

    tables: View  # (pieces, size, inner), in the buffer of the terms
    indices: View  # (rows, as many as each has)
    fault: int  # the buffer of the fault record
    options: tuple[tuple[str, Any], ...]  # the add_at's


def tables_of(buffer: int, pieces: int, out: View) -> View:
    """A table like an add_at's result for each piece of its terms. No two share a cache line."""
    inner, pitch = out.shape[-1], out.size + _TABLE_GAP
    return View(buffer, 0, out.dtype, (pieces, out.size // inner, inner), (pitch, inner, 1))


class Fused(NamedTuple):
    """Stages that a block of rows may go through one after another, before the next block starts.

    In a stage, a view's buffer is its place among `inputs` and `outputs`, and its offset counts
    from that view's. A negative buffer is local: it is needed for one block only, and starts at
    ~buffer bytes of the `row_bytes` that each row has.

    A backend may take all the `sums_at`, or never any. If it does, it stores no terms, but cuts the
    rows into pieces and adds up each in a table. The add_at then has only to add those tables.
    """

    stages: tuple[Stage, ...]
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    row_bytes: int
    sums_at: tuple[SumAt, ...] = ()

    @property
    def rows(self) -> int:
        return self.stages[0].inputs[0].shape[0]

    @property
    def work(self) -> int:
        """The elements that its stages work on."""
        return sum(stage.inputs[0].size for stage in self.stages)

    @property
    def operand_bytes(self) -> int:
        """The most that the operands of one Reduce or Scan take in a row, if they are stored."""
        stored = (stage.then.inputs for stage in self.stages if stage.then)
        return max(
            (sum(view.nbytes // self.rows + 16 for view in each) for each in stored), default=0
        )

    @property
    def block_room(self) -> int:
        """The bytes that a backend may take for the rows that it is working on."""
        row = self.row_bytes + self.operand_bytes
        return max(min(self.rows * row, 16 << 20), min(self.rows, 2) * row)

    @property
    def totals_room(self) -> int:
        """Likewise, for the totals of the sums across rows."""
        totals = 64 * sum(s.outputs[0].distinct.size for s in self.stages if s.crosses_rows)
        return max(totals, min(512 * totals, 8 << 20))


class Step(NamedTuple):
    """A kernel in a plan."""

    kernel: "Kernel"
    op: str  # the ops that it computes
    moved_bytes: int  # that it reads and writes
    allocates: tuple[tuple[int, int], ...]  # before it runs: buffers, with their sizes
    frees: tuple[int, ...]  # after it has run


class Body(NamedTuple):
    """A loop's steps. They have buffers of their own, whose addresses the loop gives them."""

    steps: Sequence[Step]
    buffers: int  # how many there are
    arguments: tuple[int, ...]  # the buffer of each
    results: tuple[int, ...]  # likewise


class Loop(NamedTuple):
    """Runs `body` for `length` steps or, with none, while its last carry is true.

    The body's arguments are `inputs`, and its results are the first `outputs`. Both begin with the
    carries, whose results are the next step's arguments. Every other step writes those to the
    outputs that come next. With no length, the outputs after those get the final carries. The last
    output holds the body's other values. After each step, each argument and then each result moves
    on by its bytes in `moves`.

    A carry that is updated in place is not among `carries`: it is an argument that the body writes.
    """

    body: Body
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    carries: int
    moves: tuple[int, ...]
    length: int | None


Kernel: TypeAlias = Map | Reduce | Scan | Call | Fused | Loop


def with_views(kernel: K, change: Callable[[View], View]) -> K:
    """Any kernel or stage, with what `change` makes of each of its inputs and outputs."""
    own: Any = kernel
    inputs, outputs = tuple(map(change, own.inputs)), tuple(map(change, own.outputs))
    changed: K = own._replace(inputs=inputs, outputs=outputs)
    return changed
