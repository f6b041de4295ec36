"""Updates in place. An assignment is lowered as a defensive copy and then a write to that copy.

If nothing needs the old values afterwards, the copy is dropped, and the write goes to their buffer.
That is never an argument's, unless the argument is a carry of which its loop has a copy.
"""

from collections import defaultdict
from collections.abc import Mapping

from gradwire._core import postorder

from ..formulas.elements import ADDRESS
from ..ir.kernels import Map, with_views
from ..ir.views import RESERVED, View
from .fusion.dependencies import users_of
from .instructions import Instruction, Lowered, LoweredLoop
from .job import Job
from .lowering.builder import Builder

_MOST_MOVED = 256  # instructions that may run sooner, to be done with the old values
_SMALL_PART = 4  # a view with this many times fewer elements than its buffer is worth copying


class _Updates:
    """Writes the instructions again, without the defensive copies that are not needed."""

    def __init__(self, lowered: Lowered, job: Job, carries: Mapping[int, int]) -> None:
        """`carries` gives, for the buffer of a copy, the argument's that it may take."""
        self._old, self._job, self._carries = list(lowered.instructions), job, carries
        self.builder = Builder.continuing(lowered)
        self._results = {view.buffer for view in lowered.results}
        self._borrowed = {*RESERVED, *lowered.arguments}
        self._homes: dict[int, int] = {}  # the buffer that a dropped copy's values are in
        self._done: set[int] = set()
        self._read: set[int] = set()  # the buffers that have been, so far
        readers, self._writers = users_of(lowered)
        # For each buffer, the readers that are still to come.
        self._waiting = defaultdict(set, {buffer: set(each) for buffer, each in readers.items()})

    def at_home(self, view: View) -> View:
        return (
            view._replace(buffer=self._homes[view.buffer]) if view.buffer in self._homes else view
        )

    def _finish(self, index: int) -> None:
        self._done.add(index)
        for view in self._old[index].kernel.inputs:
            self._waiting[view.buffer].discard(index)
            self._read.add(view.buffer)

    def _keep(self, index: int) -> None:
        self._finish(index)
        moved = with_views(self._old[index].kernel, self.at_home)
        self.builder.instructions.append(self._old[index]._replace(kernel=moved))

    def _reads_little(self, index: int, source: View) -> bool:
        kernel = self._old[index].kernel
        views = (view for view in kernel.inputs if view.buffer == source.buffer)
        return isinstance(kernel, Map) and all(
            view.dtype is not ADDRESS and _SMALL_PART * view.distinct.nbytes <= source.nbytes
            for view in views
        )

    def _set_aside(self, index: int, buffer: int) -> None:
        """Copy what the instruction reads of the buffer now, for it to read later."""
        kernel = self._old[index].kernel
        inputs = tuple(
            self.builder.copy(self.at_home(view).distinct).broadcast(view.shape)
            if view.buffer == buffer
            else view
            for view in kernel.inputs
        )
        self._old[index] = self._old[index]._replace(kernel=kernel._replace(inputs=inputs))

    def _with_sources(self, readers: list[int], copy: int) -> list[int] | None:
        """These instructions and those that they wait for. None if they cannot precede the copy."""
        seen = 0

        def sources(index: int) -> list[int]:
            nonlocal seen
            seen += 1
            kernel = self._old[index].kernel
            views = (*kernel.inputs, *kernel.outputs) if seen <= _MOST_MOVED else ()
            return [k for view in views for k in self._writers[view.buffer] if k < index]

        found = postorder(readers, sources, self._done)
        return None if copy in found or seen > _MOST_MOVED else sorted(found)

    def _drops(self, index: int) -> bool:
        """Whether this defensive copy could be dropped."""
        (source,), (copy,) = self._old[index].kernel.inputs, self._old[index].kernel.outputs
        home, waiting = self.at_home(source).buffer, self._waiting[source.buffer]
        owned = home not in self._borrowed or self._carries.get(copy.buffer) == home
        dies = source.buffer not in self._results and len(waiting) <= _MOST_MOVED
        if not (owned and dies and self.builder.is_whole(source)):
            return False
        # New values for most of a buffer that may be made from its old ones would have to be stored
        # first. That costs more than the copy, into which they can be computed.
        writes = (self._old[k].kernel for k in self._writers[copy.buffer][1:2])
        is_most = any(isinstance(k, Map) and 2 * k.outputs[0].size > copy.size for k in writes)
        little = [k for k in sorted(waiting) if k != index and self._reads_little(k, source)]
        first = self._with_sources(sorted(waiting - {index, *little}), index)
        if first is None or (is_most and (first or source.buffer in self._read)):
            return False
        for k in first:
            self._keep(k)
        self.builder.op = self._old[index].op
        for k in little:
            if k not in self._done:
                self._set_aside(k, source.buffer)
        self._finish(index)
        self._homes[copy.buffer] = home
        return True

    def run(self) -> None:
        for index in range(len(self._old)):
            self._job.progress()
            if index not in self._done and not (self._old[index].defensive and self._drops(index)):
                self._keep(index)


def _updated(lowered: Lowered, job: Job, carries: int) -> Lowered:
    """The result of a carry that is updated in place is then its argument."""
    builder = Builder.continuing(lowered)
    for instruction in lowered.instructions:
        if isinstance(loop := instruction.kernel, LoweredLoop):
            _add_loop(builder, instruction, loop, job)
        else:
            builder.instructions.append(instruction)
    copies = [each.kernel for each in builder.instructions if each.defensive]
    sources = {copy.outputs[0].buffer: copy.inputs[0].buffer for copy in copies}
    if not sources:
        return lowered._replace(instructions=builder.instructions)
    arguments = {at: buffer for buffer, at in lowered.arguments.items()}
    chains: dict[int, int] = {}  # the copies that lead from a carry to its next value
    for at, result in enumerate(lowered.results[:carries]):
        chain = [result.buffer]
        while chain[-1] in sources:
            chain.append(sources[chain[-1]])
        if chain.pop() == arguments[at]:
            chains |= dict.fromkeys(chain, arguments[at])
    updates = _Updates(lowered._replace(instructions=builder.instructions), job, chains)
    updates.run()
    results, builder = list(map(updates.at_home, lowered.results)), updates.builder
    written = {view.buffer for each in builder.instructions for view in each.kernel.outputs}
    for at, result in enumerate(results[:carries]):
        if arguments[at] in written and result.buffer != arguments[at]:  # a later copy had to stay
            results[at] = builder.map(None, [result], result._replace(buffer=arguments[at]))
    return lowered._replace(instructions=builder.instructions, results=results)


def _add_loop(builder: Builder, instruction: Instruction, loop: LoweredLoop, job: Job) -> None:
    """A carry that the body updates in place is no carry then, but an argument that it writes."""
    # The condition of a while_loop has to stay its last carry.
    body = _updated(loop.body, job, loop.carries - (loop.length is None))
    own = [k for k, view in enumerate(body.results) if body.arguments.get(view.buffer) == k]
    builder.op = instruction.op
    written = [builder.defensive_copy(loop.inputs[k], loop.outputs[k]) for k in own]
    inputs, outputs = (
        [k for k in range(len(each)) if k not in own] for each in (loop.inputs, loop.outputs)
    )
    places = {k: at for at, k in enumerate([*inputs, *own])}
    body = body._replace(
        arguments={buffer: places[k] for buffer, k in body.arguments.items()},
        results=[body.results[k] for k in outputs],
    )
    moves = (loop.moves[k] for k in (*places, *(len(loop.inputs) + k for k in outputs)))
    loop = LoweredLoop(
        body,
        (*(loop.inputs[k] for k in inputs), *written),
        (*(loop.outputs[k] for k in outputs), *written),
        loop.carries - len(own),
        tuple(moves),
        loop.length,
    )
    if body.instructions:
        builder.instructions.append(instruction._replace(kernel=loop))


def update_in_place(lowered: Lowered, job: Job) -> Lowered:
    return _updated(lowered, job, 0)
