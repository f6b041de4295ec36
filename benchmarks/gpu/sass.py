"""Counts read from a CUDA kernel's machine code (SASS), which needs no GPU.

A kernel's source marks its main loops with `// hot`, and the branches that ordinary input never
takes with `// rare`. A mark covers its line, and the block that the line opens. The counts are
those of the longest path that avoids the rare branches, and that goes once through each loop.
"""

import functools
import re
import subprocess
import tempfile
from importlib.metadata import files
from typing import NamedTuple

from gradwire_service.backends.cuda import nvrtc

INSTRUCTION = re.compile(r"\s+/\*\w+\*/\s+(?P<guard>@\S+ )?(?P<opcode>[\w.]+)(?P<operands>.*);")
FLOAT64 = re.compile(r"D(ADD|MUL|FMA|SETP|MNMX)|MUFU.*64H|(F2F|F2I|I2F|FRND).*F64")


class Instruction(NamedTuple):
    opcode: str
    operands: str
    is_guarded: bool
    lines: frozenset[int]  # of the source: its own, and those of the calls that it is inlined in


class Counts(NamedTuple):
    registers: int
    spills: int  # instructions that store to a thread's stack, anywhere in the kernel
    bytes_in_flight: int  # the most that a thread loads before it uses any of them
    # In one turn of each main loop:
    barriers: int
    instructions: int
    float64: int


def disassemble(source, name, architecture):
    (tool,) = (each.locate() for each in files("nvidia-cuda-nvdisasm") if each.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(nvrtc.compile_cubin(source, name, architecture, b"-lineinfo"))
        cubin.flush()
        return subprocess.check_output([tool, "--print-line-info-inline", cubin.name], text=True)


def marked(source, mark):
    found, depth = set(), 0
    for number, line in enumerate(source.splitlines(), 1):
        code, _, comment = line.partition("//")
        if depth:
            depth = max(depth + code.count("{") - code.count("}"), 0)
            found.add(number)
        elif comment.strip() == mark:
            depth = int(code.rstrip().endswith("{"))
            found.add(number)
    return found


def basic_blocks(listing):
    """The runs of instructions, and for each the numbers of those that may follow it."""
    blocks, labels, lines, described = [[]], {}, frozenset(), False
    for text in listing[listing.index("\n.text.") :].splitlines():
        if label := re.fullmatch(r"(\S+):", text):
            labels[label[1]] = len(blocks)
            blocks.append([])
        elif place := re.search(r'//## File "(.*?)", line (\d+)', text):
            own = {int(place[2])} if place[1].endswith(".cu") else set()
            lines, described = (lines if described else frozenset()) | own, True
        elif found := INSTRUCTION.match(text):
            opcode, operands, described = found["opcode"], found["operands"], False
            if opcode.startswith("CALL") and ".L_x" in operands:  # how a long loop is left
                opcode = "BRA"
            blocks[-1].append(Instruction(opcode, operands, bool(found["guard"]), lines))
            if opcode.startswith(("BRA", "EXIT", "RET")):
                blocks.append([])

    def following(number, block):
        last = block[-1] if block else Instruction("", "", False, frozenset())
        if last.opcode.startswith("BRA"):
            yield labels[re.search(r"`\((.*)\)", last.operands)[1]]
        conditional = last.is_guarded or "," in last.operands
        if conditional or not last.opcode.startswith(("BRA", "EXIT", "RET")):
            yield from range(number + 1, len(blocks))[:1]

    return blocks, once_through([list(following(*each)) for each in enumerate(blocks)])


def once_through(following):
    """The graph with no cycles: a jump back to a loop's start goes to the loop's exits instead."""
    before = [[k for k, ahead in enumerate(following) if n in ahead] for n in range(len(following))]
    result, entered = {}, set()

    def exits(start, end):
        inside, unseen = {start}, [end]
        while unseen:
            if (block := unseen.pop()) not in inside:
                inside.add(block)
                unseen += before[block]
        return {k for block in inside for k in following[block]} - inside - entered

    def visit(block):
        entered.add(block)
        result[block] = set()
        for k in following[block]:
            result[block] |= exits(k, block) if k in entered else {k}
        for k in result[block]:
            if k not in result:
                visit(k)
        entered.remove(block)

    visit(0)
    return result


def longest_path(source, listing):
    """Its instructions, and those of them that are in a main loop."""
    (blocks, following), hot, rare = (
        basic_blocks(listing),
        *(marked(source, m) for m in ("hot", "rare")),
    )

    def worth(block):
        """The compiler moves single instructions out of their branches, so most must be marked."""
        is_slow_path = any(each.opcode.startswith("CALL") for each in block)  # of a division
        if is_slow_path or 2 * sum(bool(each.lines & rare) for each in block) > len(block):
            return -4 * len(block)
        return sum(bool(each.lines & hot) for each in block)

    @functools.cache
    def best(number):
        """The worth, the length and the blocks of the best path from this block on."""
        total, length, rest = max(map(best, following[number]), default=(0, 0, ()))
        return total + worth(blocks[number]), length + len(blocks[number]), (number, *rest)

    path = [each for number in best(0)[2] for each in blocks[number]]
    return path, [each for each in path if each.lines & hot]


def bytes_in_flight(path):
    waiting, most = [], 0  # the registers of each load that is not yet used, oldest first
    for opcode, operands, *_ in path:
        registers = [int(each) for each in re.findall(r"\bR(\d+)", operands)]
        read = registers if opcode.startswith("ST") else registers[1:]
        used = [k for k, (loaded, _) in enumerate(waiting) if any(r in loaded for r in read)]
        del waiting[: max(used, default=-1) + 1]
        if opcode.startswith(("LDG", "LD.")):
            bits = re.search(r"\.[US]?(8|16|64|128)\b", opcode)
            size = int(bits[1]) // 8 if bits else 4
            waiting.append((range(registers[0], registers[0] + max(size // 4, 1)), size))
            most = max(most, sum(size for _, size in waiting))
    return most


def count(source, name, architecture):
    listing = disassemble(source, name, architecture)
    path, hot = longest_path(source, listing)
    assert any(each.opcode.startswith(("ST", "LD")) for each in hot), f"no main loop in {name}"
    registers = re.search(rf"EIATTR_REGCOUNT.*?\({name}\).*?0x(\w+)", listing, re.DOTALL)
    return Counts(
        int(registers[1], 16),
        len(re.findall(r" STL\b", listing)),
        bytes_in_flight(hot) or bytes_in_flight(path),  # a map loads ahead of its loop
        sum(each.opcode.startswith("BAR") for each in hot),
        len(hot),
        sum(bool(FLOAT64.match(each.opcode)) for each in hot),
    )
