"""The source of a kernel that runs some parts, and its arguments. See kernels/fused.cu."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gradwire._core import INT32, INT64

from ....formulas.elements import ADDRESS
from ....ir.kernels import Scan
from ....ir.views import Axis, View, coalesce
from ..driver import ARGUMENT_BYTES, LOAD_BYTES
from ..interpreter import Word
from ..recorder import Operand
from ..scan import scan_structs, three
from ..source import CType, assemble, definition, elements_function, struct_definition
from ..structs import divide_up, divisor_struct, log2_up, power_of_two
from ..totals import reduction_functions
from .nests import RUN, TILE, Nest, Teams, size_of
from .parts import Part

# The largest sizes and offsets that go into the code. Others are arguments, so that a new size
# seldom compiles anything.
_SHORT, _NEAR = 64, 1 << 12
LONG_INDICES = 1 << 30  # from here on they take 64 bits
_SHARED_STEP = 4 << 10
# What a thread may load before it uses any of it, and the instructions that may be repeated for it.
_BATCH, _BATCH_BYTES, _BATCH_CODE = 8, 64, 400
_WIDE_BYTES = 192
_SIGNATURE = "const Tile& tile, Index line, Index step"


class _Access(NamedTuple):
    """A stage's use of some memory, for placing barriers."""

    area: Hashable
    start: int
    stop: int
    writes: bool
    threads: Hashable  # equal only if the same thread has each element. None if that is not known.

    def races(self, other: "_Access") -> bool:
        overlap = self.area == other.area and self.start < other.stop and other.start < self.stop
        apart = self.threads is None or self.threads != other.threads
        return overlap and apart and (self.writes or other.writes)


def _accesses(part: Part, nest: Nest) -> Iterator[_Access]:
    for k, view in enumerate(nest.views):
        writes, threads = k >= len(nest.stage.inputs), None
        if not (place := part.places.get(view.buffer)):
            yield _Access(view.buffer, 0, 1, writes, None)
            continue
        if not nest.stage.then and view.dtype is not ADDRESS:
            pitch = place.pitch // view.dtype.itemsize
            sizes = [axis.size or part.tile for axis in nest.steps]
            strides = [axis.strides[k] if axis.size else pitch for axis in nest.steps]
            threads = view.buffer, view.offset, view.dtype, *coalesce(sizes, strides)
        yield _Access(("block", place.is_shared), place.start, place.stop, writes, threads)


def _is_wide(nest: Nest) -> bool:
    """Whether its inputs would crowd the registers, were they all loaded before any is used."""
    return sum(max(view.dtype.itemsize, 4) for view in nest.stage.inputs) > _WIDE_BYTES


def _batch(nest: Nest, teams: Teams) -> int:
    stage = nest.stage
    if _is_wide(nest):
        return 1
    moving = (v for k, v in enumerate(stage.inputs) if any(axis.strides[k] for axis in nest.steps))
    loaded = sum(max(view.dtype.itemsize, 4) for view in moving)
    most = min(_BATCH, _BATCH_BYTES // (loaded or 1), _BATCH_CODE // nest.code.total) or 1
    return power_of_two(divide_up(teams.steps, teams.team), 1 << most.bit_length() - 1)


def _needs_long_indices(parts: Sequence[Part]) -> bool:
    def reach(view: View) -> int:
        return sum(n * abs(stride) for n, stride in zip(view.shape, view.strides, strict=True))

    views = [view for part in parts for nest in part.nests for view in nest.views]
    work = (max(p.rows, p.tile * p.row_work, p.local_bytes(False)) for p in parts)
    return max(*map(reach, views), *work) >= LONG_INDICES


class Writer:
    """Writes a kernel's source, and notes the arrays and the numbers that it must be given."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts, self._is_long = parts, _needs_long_indices(parts)
        self._structs: list[str] = []
        self._running_sums: dict[str, str] = {}  # the C++ type of each, in the part being written
        # Each is a buffer, or stands for a part's own scratch memory by that part's `id`.
        self.arrays: dict[int, int] = {}
        self.numbers: list[int] = []
        self._places: dict[Hashable, int] = {}  # of the numbers

    def members(self, addresses: Mapping[int, Word]) -> list[Operand]:
        """Those of the kernel's struct, but for the turn."""
        return [*(addresses[buffer] for buffer in self.arrays), *self.numbers]

    def argument(self, value: int, key: Hashable = None) -> str:
        """Those with the same key are passed once."""
        at = self._places.setdefault(key or object(), len(self.numbers))
        self.numbers[at : at + 1] = [value]
        return f"tile.args.number[{at}]"

    def number(self, value: int, short: int = _SHORT) -> str:
        return str(value) if abs(value) <= short else self.argument(value, value)

    def _index(self, value: int) -> str:
        return f"Index({self.number(value)})"

    def array(self, buffer: int) -> str:
        return f"tile.args.array[{self.arrays.setdefault(buffer, len(self.arrays))}]"

    def _quotient(self, dividend: str, divisor: int) -> str:
        if divisor <= _SHORT:
            return f"Index({'u64' if self._is_long else 'unsigned'}({dividend}) / {divisor})"
        _, multiplier, shift = divisor_struct(divisor)
        if not self._is_long:
            multiplier = divide_up(1 << (31 + shift), divisor)
        factor = self.argument(multiplier, ("/", divisor))
        return f"quotient({dividend}, {factor}, {self.argument(shift, ('>>', divisor))})"

    def _positions(self, name: str, index: str, axes: Sequence[Axis], tile: int) -> list[str]:
        """Statements that take a row-major index apart, into `name`0 and so on, or `row`."""
        walked = [(k, size) for k, (size, _) in enumerate(axes) if (size or tile) > 1]
        lines = ["  const Index row = 0;"] * (len(axes) - len(walked))
        for k, size in reversed(walked):
            position, outer = f"{name}{k}" if size else "row", f"{name}_above{k}"
            if k == walked[0][0]:
                lines.append(f"  const Index {position} = {index};")
            elif size == TILE:
                lines.append(f"  const Index {outer} = {index} >> {log2_up(tile)};")
                lines.append(f"  const Index row = {index} & {tile - 1};")
            else:
                lines.append(f"  const Index {outer} = {self._quotient(index, size)};")
                lines.append(f"  const Index {position} = {index} - {outer} * {self._index(size)};")
            index = outer
        return lines

    def _extent(self, name: str, axes: Sequence[Axis], tile: int) -> list[str]:
        """The functions that say how many lines or steps a tile has, and which are in the array."""
        count, inside = self._index(size_of(axes, tile)), []
        test = f"{name} < {name}s(tile)"
        if axes and axes[0].size == TILE and tile > 1:
            count = f"tile.rows * {self._index(size_of(axes, 1))}"
        elif any(axis.size == TILE for axis in axes) and tile > 1:
            inside, test = self._positions(name, name, axes, tile), f"{test} && row < tile.rows"
        has = f"bool has_{name}(const Tile& tile, Index {name})"
        return [
            definition(f"Index {name}s(const Tile& tile)", f"  return {count};"),
            definition(has, *inside, f"  return {test};"),
        ]

    def start_of(self, part: Part, buffer: int) -> str:
        if not (place := part.places.get(buffer)):
            return self.array(buffer)
        start = self.number(place.start, 0 if part.tile * part.row_work > _NEAR else _NEAR)
        if place.is_shared:
            return f"shared_memory() + int({start})"
        own = f"i64(tile.block) * {self.number(part.local_bytes(False))}"
        return f"{self.array(id(part))} + {own} + {start}"

    def _element(self, part: Part, nest: Nest, k: int, kind: object) -> str:
        """The element of view `k` at the positions, or for a view of addresses, its address."""
        view, place = nest.views[k], part.places.get(nest.views[k].buffer)
        named = {"line": nest.lines, "step": nest.steps, "outer": [] if place else nest.rows}
        strides = {
            f"{name}{at}": axis.strides[k]
            for name, axes in named.items()
            for at, axis in enumerate(axes)
            if axis.size != TILE
        }
        if place and part.tile > 1:
            strides["row"] = place.pitch // view.dtype.itemsize
        index = " + ".join(f"{at} * {self._index(n)}" for at, n in strides.items() if n) or "0"
        start, offset = self.start_of(part, view.buffer), self.number(view.offset, _NEAR)
        if view.dtype is ADDRESS:
            return f"{CType(INT64, 1)}{{{{i64({start}) + {offset} + ({index})}}}}"
        return f"element<{kind}>({start} + {offset}, {index})"

    def _moves(self, part: Part, nest: Nest) -> list[str]:
        """The functions `load` and `store`."""
        stage, first = nest.stage, len(nest.stage.inputs)
        positions = [
            *self._positions("line", "line", nest.lines, part.tile),
            *self._positions("step", "step", nest.steps, part.tile),
            *self._positions("outer", "(tile.first + row)", nest.rows, part.tile),
        ]
        kinds = [CType.element(view.dtype) for view in stage.inputs]
        loads = (f"    {self._element(part, nest, k, kind)}," for k, kind in enumerate(kinds))
        load = definition(f"Inputs load({_SIGNATURE})", *positions, "  return {", *loads, "  };")
        out = CType.element(stage.outputs[0].dtype)
        if nest.crosses_rows:
            array = self.array(stage.outputs[0].buffer)
            returned = f"  return element<Total>({array}, tile.block * lines(tile) + line);"
            return [load, definition("Total& partial(const Tile& tile, Index line)", returned)]
        stores = [
            f"  {self._element(part, nest, first + k, f'decltype(Outputs::p{k})')} = out.p{k};"
            for k, view in enumerate(stage.outputs)
            if view.dtype is not ADDRESS
        ]
        outputs = f"struct Outputs {{ {out} p0; }};" if stage.then else "typedef Operands Outputs;"
        store = definition(f"void store({_SIGNATURE}, const Outputs& out)", *positions, *stores)
        return [load, outputs, store]

    def _stage(self, part: Part, nest: Nest) -> str:
        """Adds the struct for a stage, and gives its name."""
        stage, teams, name = nest.stage, nest.teams(part.tile), f"Stage{len(self._structs)}"
        formula, members, then = stage.recipe(), [], stage.then
        constants = {"LOG_WIDTH": log2_up(teams.width), "LOG_TEAM": log2_up(teams.team)}
        constants["BATCH"] = _batch(nest, teams)
        if isinstance(then, Scan):
            operands, formula = formula, lambda *elements: three(operands(*elements))
            members, constants["EXCLUSIVE"] = scan_structs(then.recipe()), then.exclusive
        elif then:
            members = reduction_functions(then.recipe, then.inputs[0].dtype, then.inputs[-1].dtype)
            constants["HAS_PEAK"] = then.recipe().running_max is not None
            constants["SPREADS"] = len(then.inputs) > 1
        members += [
            *(f"static constexpr int {key} = {value:d};" for key, value in constants.items()),
            *elements_function(formula, [view.dtype for view in stage.inputs], _is_wide(nest)),
            *self._extent("line", nest.lines, part.tile),
            *self._extent("step", nest.steps, part.tile),
            *self._moves(part, nest),
        ]
        self._structs.append(struct_definition(name, *members))
        return name

    def in_order(self, part: Part, places: range) -> list[str]:
        """Statements that run those of the part's stages, with the barriers that they need."""
        lines, unfinished = [], list[_Access]()
        for k in places:
            nest = part.nests[k]
            name, accesses = self._stage(part, nest), set(_accesses(part, nest))
            if any(one.races(other) for one in accesses for other in unfinished):
                lines.append("__syncthreads();")
                unfinished.clear()
            unfinished += accesses
            if k not in part.sums:
                kind = type(nest.stage.then).__name__.lower() if nest.stage.then else "map"
                lines.append(f"{kind}_stage<{name}>(tile);")
            elif held := part.sums[k].in_registers:
                self._running_sums[f"sum{k}"] = f"RunningSum<{name}, {held}>"
                lines.append(f"sum{k}.add(tile);")
            else:
                lines.append(f"sum_stage<{name}>(tile);")
        return lines

    def work_on_tile(self, part: Part) -> list[str]:
        return self.in_order(part, range(len(part.nests)))

    def _part(self, part: Part, first_block: int, turns: int) -> list[str]:
        self._running_sums.clear()
        work = self.work_on_tile(part)
        if part.places:  # which the next tile writes over
            work.append("__syncthreads();")
        span = max(divide_up(part.tiles, turns), part.blocks) * part.tile
        rows, blocks = self.argument(part.rows), self.argument(part.blocks)
        each = self.argument(span)
        begin = f"args.turn * {each}" if turns > 1 else "0"
        return [
            f"tile.block = blockIdx.x - {self.argument(first_block)};",
            *(f"{kind} {name}(tile);" for name, kind in self._running_sums.items()),
            f"for_each_tile<{part.tile}>(tile, {rows}, {begin}, {each}, {blocks}, [&] {{  // hot",
            *(f"  {line}" for line in work),
            "});",
            *(f"{name}.suspend(tile);" for name in self._running_sums),
        ]

    def kernel(self, entry: str, turns: int = 1) -> tuple[str, str]:
        """The source and the name of a kernel that takes the parts' rows in that many launches."""
        body, first_block = ["  Tile tile = {args, 0, args.turn > 0};"], 0
        for part in self._parts:
            lines, first_block = self._part(part, first_block, turns), first_block + part.blocks
            is_last = part is self._parts[-1]
            test = "" if is_last else f"if (blockIdx.x < {self.argument(first_block)}) "
            body += f"  {test}{{", *(f"    {line}" for line in lines), "    return;", "  }"
        shared = max(part.local_bytes(True) for part in self._parts)
        names: dict[str, CType | int] = {
            "Index": CType(INT64 if self._is_long else INT32),
            "ARRAYS": len(self.arrays),
            "NUMBERS": len(self.numbers),
            "SHARED_BYTES": divide_up(shared, _SHARED_STEP) * _SHARED_STEP or LOAD_BYTES,
            "RUN": RUN,
            "ROWS": True,
            # With no more blocks than multiprocessors, each has all the registers of one.
            "REGISTERS": 128 if first_block > self._parts[0].card.multiprocessors else 256,
        }
        stages = [nest.stage for part in self._parts for nest in part.nests]
        subject = tuple(each.recipe for s in stages for each in (s.then, s) if each)
        users = *self._structs, definition(f"void {entry}(const Arguments& args)", *body)
        by_address = 8 * (len(self.arrays) + len(self.numbers) + 1) > ARGUMENT_BYTES
        return assemble("fused", entry, subject, names, by_address=by_address, users=users)
