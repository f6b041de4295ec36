"""The float64 instructions that a launch executes, counted by running some blocks on the host.

The kernel's source is compiled for x86-64, with a counter before each scalar float64 instruction.
That takes in the loops and the branches that really run, which a listing cannot.
"""

import ctypes
import functools
import re
import subprocess

from emulation import FLAGS, HERE, build, scheduler

# What each takes on a card, where a quotient, a root or a function is a series of instructions.
_COSTS = {
    r"v?(add|sub|mul|min|max|u?comi|cmp\w*|round|rndscale|fn?m(add|sub)\d+)sd": 1,
    r"v?cvt\w*sd\w*": 1,
    r"v?(div|sqrt)sd": 9,
    r"(call|jmp)\s+(?!fiber_|mem)([a-z]\w*[^f]|erf)@PLT": 40,  # of the C library
}
_SAMPLES = 8  # of the blocks, at even steps
_COUNTER = "\tpushfq\n\taddq ${}, float64_instructions(%rip)\n\tpopfq\n"
# With no sinking, both sides of a selection are computed, as they are on a card.
_FLAGS = f"{FLAGS} -fno-tree-sink -fno-tree-ter -mno-red-zone -S -x c++ - -o -"
_START = "__builtin_assume(threadIdx.x < THREADS);"


def _counted(line):
    cost = next((n for each, n in _COSTS.items() if re.match(rf"\s+{each}\b", line)), 0)
    return _COUNTER.format(cost) + line if cost else line


@functools.cache
def _load(source, name):
    assert _START in source
    source = source.replace("__forceinline__", "inline __attribute__((always_inline))")
    source = source.replace("(::", "(__builtin_").replace(
        _START, "if (blockIdx.x % ::every) return;"
    )
    counter = 'extern "C" { [[gnu::visibility("protected")]] long float64_instructions, every; }'
    text = "\n".join([(HERE / "shim.h").read_text(), counter, source, f"EXPORT({name})"])
    listing = subprocess.check_output(["g++", *_FLAGS.split()], input=text, text=True)
    counted = "".join(map(_counted, listing.splitlines(keepends=True)))
    scheduler()
    return ctypes.CDLL(build(f'asm(R"listing({counted})listing");', f"{FLAGS} -g0"))


def instructions(launch, blocks, struct):
    library = _load(launch.source, launch.name)
    counter, every = (ctypes.c_long.in_dll(library, k) for k in ("float64_instructions", "every"))
    counter.value, every.value = 0, max(blocks // _SAMPLES, 1)
    assert scheduler()(library.call, struct, ctypes.c_long(blocks), 0, 0)
    return counter.value * blocks / len(range(0, blocks, every.value))
