"""What a kernel takes of a multiprocessor, as its compiled file states."""

import struct
from typing import NamedTuple

from gradwire_service.backends.cuda import nvrtc
from support.servers import KERNELS

_FRAME_SIZE, _REGISTER_COUNT = 0x11, 0x2F  # attributes in the section .nv.info
_SIZED = 4  # the format of an attribute whose value follows it


class Resources(NamedTuple):
    registers: int
    spilled_bytes: int  # a thread's stack, whether registers were spilled or an array lies there
    shared_bytes: int


def _sections(elf):
    """By name: the offset and the size."""
    (start,), (step, count, of_names) = (
        struct.unpack_from(*each) for each in (("<Q", elf, 0x28), ("<3H", elf, 0x3A))
    )
    headers = [struct.unpack_from("<I20xQQ", elf, start + k * step) for k in range(count)]
    names = elf[headers[of_names][1] :]
    return {names[name : names.index(0, name)].decode(): place for name, *place in headers}


def _attributes(info):
    """The number and the value of each that belongs to a function."""
    while info:
        kind, number, size = struct.unpack_from("<BBH", info)
        if kind == _SIZED and size == 8:
            yield number, struct.unpack_from("<I", info, 8)[0]
        info = info[4 + size * (kind == _SIZED) :]


def resources(source, name, architecture):
    elf = nvrtc.cached_cubin(source, name, architecture, KERNELS / "cuda")
    sections = _sections(elf)
    offset, size = sections[".nv.info"]
    found = list(_attributes(elf[offset : offset + size]))
    registers, stack = (
        max(value for number, value in found if number == wanted)
        for wanted in (_REGISTER_COUNT, _FRAME_SIZE)
    )
    return Resources(registers, stack, sections.get(f".nv.shared.{name}", (0, 0))[1])
