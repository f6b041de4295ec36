"""The native code with which threads share a kernel's blocks. No Python runs between launches.

A caller posts its task on a board, with a number of free seats, and starts on it alone.
Helpers take seats as they come. So a caller never waits for a helper that has not started, and a
busy machine costs it little. Each thread has a range of shares, which tends to stay in its cache
from one kernel to the next, and then helps with the others' ranges.
"""

import ctypes
import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from ..cancellation import BOARD_OFFSET
from ..llvm import jit
from ..llvm.builder import Builder, Int, Register, Variable
from .table import Job, read_fields

MOST_ON_STACK = 1 << 19  # bytes of scratch
_LINE = 64
_PLACES = 16  # on a board. A caller that finds none free works alone.
_SEAT = 1 << 32  # a place's state counts free seats in these, and the helpers at work in ones
# A thread looks so many times for what it waits for, and then yields so many times, before it
# sleeps. That is about 0.2 ms, which outlasts the Python between two launches.
_LOOKS, _YIELDS = 2000, 400


class _Bell(ctypes.Structure):
    _fields_ = (
        ("sleepers", ctypes.c_int64),
        ("mutex", ctypes.c_int64 * 15),
        ("condition", ctypes.c_int64 * 16),
    )


class Board(ctypes.Structure):
    _fields_ = (
        ("states", ctypes.c_int64 * _PLACES),
        ("tasks", ctypes.c_int64 * _PLACES),  # 0 for a free place
        ("posted", _Bell),
        ("finished", _Bell),
        ("closed", ctypes.c_int64 * 1),
    )

    def __init__(self) -> None:
        self._c = ctypes.CDLL(None)
        for bell in (self.posted, self.finished):
            self._c.pthread_mutex_init(bell.mutex, None)
            self._c.pthread_cond_init(bell.condition, None)

    def close(self) -> None:
        """Its helpers return."""
        self._c.pthread_mutex_lock(self.posted.mutex)
        self.closed[0] = 1
        self._c.pthread_cond_broadcast(self.posted.condition)
        self._c.pthread_mutex_unlock(self.posted.mutex)


class Shared(NamedTuple):
    """The start of a shared launch's table. The kernel's own follows, without its `Job`."""

    code: Int
    table_bytes: Int
    blocks: Int
    shares: Int
    threads: Int
    scratch: Int  # bytes for each thread
    board: Int  # unless the cancellation names another


class _Task(NamedTuple):
    """On the caller's stack. Further lines of cache each hold the next share of a range."""

    table: Int
    addresses: Int
    cancelled: Int
    scratch: Int  # the address of all the threads', if it is too large for their stacks


def _put(b: Builder, address: Register, values: tuple[Int, ...]) -> None:
    for k, value in enumerate(values):
        b.store(b.register(value), address + 8 * k)


def _on_stack(b: Builder, size: Int) -> Register:
    return b.cast("ptrtoint", b.do("ptr", f"alloca i8, {{}}, align {_LINE}", size), "i64")


def _read(b: Builder, address: Register) -> Register:
    return b.do("i64", "load atomic i64, {} seq_cst, align 8", b.pointer(address))


def _change(b: Builder, how: str, address: Register, operand: Int) -> Register:
    """Atomically. It gives the old value."""
    return b.do("i64", f"atomicrmw {how} {{}}, {{}} seq_cst", b.pointer(address), operand)


def _replaces(b: Builder, address: Register, old: Int, new: Int) -> Register:
    pair = b.do("{ i64, i1 }", "cmpxchg {}, {}, {} seq_cst seq_cst", b.pointer(address), old, new)
    return b.do("i1", "extractvalue {}, 1", pair)


def _pthread(b: Builder, name: str, *addresses: Register) -> None:
    b.call("i32", f"pthread_{name}", *addresses, pure=False)


def _wait_while(b: Builder, bell: Register, waits: Callable[[], Register]) -> None:
    looks, mutex = Variable(b, 0), bell + _Bell.mutex.offset
    with b.repeat(lambda: waits() & (looks.get() < _LOOKS + _YIELDS)):
        looks.set(looks.get() + 1)
        with b.when(looks.get() > _LOOKS):
            b.call("i32", "sched_yield", pure=False)
    with b.when(waits()):
        _pthread(b, "mutex_lock", mutex)
        _change(b, "add", bell, 1)
        with b.when(waits()), b.repeat(waits):
            _pthread(b, "cond_wait", bell + _Bell.condition.offset, mutex)
        _change(b, "sub", bell, 1)
        _pthread(b, "mutex_unlock", mutex)


def _ring(b: Builder, bell: Register, how: str, times: Int = 1) -> None:
    with b.when((sleepers := _read(b, bell)) > 0):
        for name in ("mutex_lock", "mutex_unlock"):  # so that each of them has begun to sleep
            _pthread(b, name, bell + _Bell.mutex.offset)
        with b.loop(b.min(sleepers, times)):
            _pthread(b, how, bell + _Bell.condition.offset)


def _write_work() -> Builder:
    """A function of (a task, the thread's own range, its seat)."""
    b = Builder(3)
    address, home, seat = b.arguments
    task = _Task(*read_fields(b, address, len(_Task._fields)))
    code, size, blocks, shares, threads, scratch, _ = read_fields(
        b, task.table, len(Shared._fields)
    )
    table, given = _on_stack(b, size + 8 * len(Job._fields)), scratch > MOST_ON_STACK
    own = b.select(given, seat * scratch + task.scratch, _on_stack(b, b.select(given, 0, scratch)))
    source = task.table + 8 * len(Shared._fields)
    b.call("i64", "memcpy", table + 8 * len(Job._fields), source, size, pure=False)
    with b.loop(threads) as turn:
        number = (home + turn) % threads
        counter, end = address + (number + 1) * _LINE, (number + 1) * shares // threads
        with b.repeat(lambda: share + 1 < end):
            share = _change(b, "add", counter, 1)
            with b.when(share < end):
                first, last = (blocks * each // shares for each in (share, share + 1))
                _put(b, table, Job(first, last, task.cancelled, b.select(scratch > 0, own, 0)))
                b.call_address(code, table, task.addresses)
    return b


def _write_share(work: int) -> Builder:
    """A function of the fields of a `_Task`."""
    b = Builder(4)
    table, _, cancelled, _ = b.arguments
    *_, shares, threads, _, usual = read_fields(b, table, len(Shared._fields))
    named, task = b.load("i64", cancelled + BOARD_OFFSET), _on_stack(b, (threads + 1) * _LINE)
    board, place = b.select(named.equals(0), usual, named), Variable(b, 0)
    _put(b, task, tuple(b.arguments))
    with b.loop(threads) as number:
        b.store(number * shares // threads, task + (number + 1) * _LINE)
    with b.when(threads > 1), b.loop(board + 8 * _PLACES, 8, board) as state:
        is_unposted, entry = place.get().equals(0), state + 8 * _PLACES
        with b.when(is_unposted), b.when(_replaces(b, entry, 0, task)):
            place.set(state)
            _change(b, "add", state, (threads - 1) * _SEAT)
            _ring(b, board + Board.posted.offset, "cond_signal", threads - 1)
    b.call_address(work, task, 0, 0)
    with b.when((state := place.get()).differs(0)):
        _change(b, "and", state, _SEAT - 1)
        _wait_while(b, board + Board.finished.offset, lambda: _read(b, state).differs(0))
        _change(b, "xchg", state + 8 * _PLACES, 0)
    return b


def _write_help(work: int) -> Builder:
    """A function of (a board, the helper's number from 1), which returns once that is closed."""
    b = Builder(2)
    board, number = b.arguments
    states = [board + 8 * k for k in range(_PLACES)]

    def is_open() -> Register:
        return _read(b, board + Board.closed.offset).equals(0)

    def is_idle() -> Register:
        seats = functools.reduce(operator.or_, (_read(b, state) for state in states))
        return (seats < _SEAT) & is_open()

    with b.repeat(is_open):
        _wait_while(b, board + Board.posted.offset, is_idle)
        with b.loop(board + 8 * _PLACES, 8, board) as state:
            old = _read(b, state)
            with b.when(old > _SEAT - 1), b.when(_replaces(b, state, old, old - _SEAT + 1)):
                b.call_address(work, _read(b, state + 8 * _PLACES), number, old // _SEAT)
                _change(b, "and", state, _SEAT - 1)  # no share is left for a latecomer
                _change(b, "sub", state, 1)
                _ring(b, board + Board.finished.offset, "cond_broadcast")
    return b


def _write_in_turn() -> Builder:
    """A function of (table, addresses, a cancellation's flags), for `Threads.in_turn`.

    The table has the number of launches, and each one's code and table.
    """
    b = Builder(3)
    table, addresses, cancelled = b.arguments
    with b.when((count := b.load("i64", table)) > 0), b.loop(count) as k:
        b.check_cancellation(cancelled)
        b.call_address(*read_fields(b, table + 8 + k * 16, 2), addresses, cancelled)
    return b


def _write_sequence(in_turn: int) -> Builder:
    """A function of (table, addresses, a cancellation's flags), for `threads.in_sequence`.

    The table has the numbers of views and of scratch buffers. Then come each view's buffer, each
    scratch buffer's size, and a table for `in_turn`.
    """
    b = Builder(3)
    table, addresses, cancelled = b.arguments
    views, scratch = read_fields(b, table, 2)
    own = _on_stack(b, (views + scratch) * 8)
    with b.loop(views + scratch) as k:
        entry = b.load("i64", table + (k + 2) * 8)
        b.either(
            k < views,
            lambda: b.store(b.load("i64", addresses + entry * 8), own + k * 8),
            lambda: b.store(_on_stack(b, entry), own + k * 8),
        )
    b.call_address(in_turn, table + (views + scratch + 2) * 8, own, cancelled)
    return b


class Functions(NamedTuple):
    work: jit.Code
    in_turn: jit.Code
    share: jit.Code
    help: jit.Code
    sequence: jit.Code


@functools.cache
def functions() -> Functions:
    work, in_turn = map(jit.load_uncached, (_write_work(), _write_in_turn()))
    others = _write_share(work.address), _write_help(work.address), _write_sequence(in_turn.address)
    return Functions(work, in_turn, *map(jit.load_uncached, others))
