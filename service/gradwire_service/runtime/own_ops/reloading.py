"""The operator's ops that are in service, and the switch to new ones when their files change."""

import gc
import logging
import math
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from gradwire._core import Op, set_own_ops

from ... import heap
from ...backends import Backend
from ...compiler.cache import CACHE
from ..reading.versions import Version, any_retired
from .loading import BadOps, Load, OwnOp, Source, listed, load, place_of, source_of
from .opened import Stamps, stamps_of

_OnLoop: TypeAlias = Callable[[Callable[[], None]], None]

STILL_SECONDS, POLL_SECONDS = 2.0, 0.2
_RESTLESS_SECONDS = 60  # of changes with no pause, before the operator is told
_RETRY_SECONDS = 10
_FIRST_LOADS = 3  # at most, if the files keep changing at start-up

logger = logging.getLogger("gradwire")


def _clash(
    loads: Mapping[Source, Load], last: Mapping[Source, Load]
) -> tuple[Source, OwnOp] | None:
    """An op whose name is taken, with its source. One that is in service has the first claim."""
    served = {(k, op.name, op.file) for k, each in last.items() for op in each.ops}
    claims = [(source, op) for source, each in loads.items() for op in each.ops]
    claims.sort(key=lambda each: (each[0], each[1].name, each[1].file) not in served)
    files: dict[str, str] = {}
    # A file that is listed, and that another one imports too, defines its ops twice.
    return next(
        ((k, op) for k, op in claims if files.setdefault(op.name, op.file) != op.file), None
    )


def _is_of_retired(entry: Any) -> bool:
    return any_retired(getattr(entry, "versions", ()))


class OwnOps:
    def __init__(self, sources: Sequence[str], backend: Backend) -> None:
        """Raises BadOps unless all of them load."""
        self._sources, self._backend = [*map(source_of, sources)], backend
        self._serving: dict[Source, Load] = {}
        self._tried: dict[Source, Stamps] = {}  # the files of each one's last load, good or not
        self.faults: dict[Source, str] = {}
        self._is_asked = False
        self._retired = weakref.WeakSet[Version]()
        self._retired_ops, self._has_garbage = weakref.WeakSet[Op](), False
        self._next_sweep = self._sweep_seconds = math.inf
        for _ in range(_FIRST_LOADS if sources else 0):
            self._retire(*self._serving.values())
            found = listed(self._sources, missing_too=True)
            self._serving, self._tried = {}, {}
            self._serving = self._choose(found, self._load(found, found))
            if all(stamps_of(each) == each for each in self._tried.values()):
                break
            time.sleep(STILL_SECONDS)
        for fault in self.faults.values():
            raise BadOps(fault)
        self._switch(self._serving)
        if sources and not any(each.ops for each in self._serving.values()):
            logger.warning("found no function with @gradwire.op in %s", ", ".join(sources))

    def ask_for_reload(self) -> None:
        """Of every source, though none of its files has changed. A signal's handler may ask."""
        self._is_asked = True

    def _load(self, due: Sequence[Source], found: Sequence[Source]) -> dict[Source, Load]:
        loads = {source: load(source, found, self._backend) for source in due}
        self._tried |= {source: each.stamps for source, each in loads.items()}
        return loads

    def _choose(self, found: Sequence[Source], loads: dict[Source, Load]) -> dict[Source, Load]:
        """What is to be served of each source: its new load if that is good, or else its last."""
        last = {source: self._serving[source] for source in found if source in self._serving}
        faults = {source: each.fault for source, each in loads.items() if each.fault}
        for source, each in loads.items():
            if source in last and last[source].ops and not each.ops:
                faults.setdefault(source, f"{source}: it now defines no op")
        while True:
            good = {source: each for source, each in loads.items() if source not in faults}
            if not (clash := _clash(last | good, last)):
                break
            source, op = clash
            name = op.name
            faults[source] = (
                f"{place_of(op.file, op.line)}: cannot serve {name}: the name {name} is taken"
            )
        self.faults = faults
        return {source: (last | good)[source] for source in found if source in last | good}

    def _retire(self, *loads: Load) -> None:
        for each in loads:
            each.version.is_retired = True
            self._retired.add(each.version)
            self._retired_ops.update(op.records[0] for op in each.ops)
            self._next_sweep, self._sweep_seconds, self._has_garbage = 0, POLL_SECONDS, True

    def _switch(self, loads: dict[Source, Load]) -> None:
        """On the event loop, so that each handler sees all of the old ops or all of the new."""
        self._retire(*(each for each in self._serving.values() if each not in loads.values()))
        self._serving, ops = loads, dict[str, OwnOp]()
        for each in loads.values():
            ops |= {op.name: op for op in each.ops if op.name not in ops or op.file == each.file}
        set_own_ops([op.records for op in ops.values()])
        if ops:
            names = (f"{name} ({op.version.digest})" for name, op in ops.items())
            logger.info("serving the ops %s", ", ".join(names))

    def _look(self) -> dict[Source, Stamps]:
        return {
            source: stamps_of(self._tried.get(source, [Path(source)]))
            for source in listed(self._sources)
        }

    def _reload(self, seen: dict[Source, Stamps], on_loop: _OnLoop) -> None:
        was_asked, self._is_asked, found = self._is_asked, False, list(seen)
        due = [k for k in found if was_asked or k in self.faults or seen[k] != self._tried.get(k)]
        loads = self._load(due, found)
        if any(
            each.stamps.items() - seen[k].items() for k, each in loads.items() if not each.fault
        ):
            time.sleep(STILL_SECONDS)  # some of its files were not being watched
        tried = {source: self._tried[source] for source in found}
        if self._look() != tried:
            logger.info("the ops' files changed as they were loaded, so that load is discarded")
            self._tried |= {source: dict.fromkeys(self._tried[source], ()) for source in due}
            self._retire(*loads.values())
            return
        self._tried, chosen = tried, self._choose(found, loads)
        self._retire(*(loads[source] for source in self.faults))
        if chosen != self._serving:
            on_loop(lambda: self._switch(chosen))
        for source, fault in self.faults.items():
            kept = (
                "Its last good version stays in service" if source in chosen else "It is left out"
            )
            logger.warning("%s. %s", fault, kept)

    def _sweep(self) -> None:
        """Free old versions. Calls that are in flight hold theirs, so this is tried again."""
        is_in_use = bool(self._retired_ops)
        CACHE.discard(_is_of_retired)
        if self._has_garbage:
            gc.collect()  # a module's functions and its globals form cycles
            heap.trim()
        self._has_garbage = is_in_use
        self._sweep_seconds *= 2
        is_done = not (self._retired or self._has_garbage)
        self._next_sweep = math.inf if is_done else time.monotonic() + self._sweep_seconds

    def _poll(self, on_loop: _OnLoop) -> None:
        seen, changed, still = self._tried, -math.inf, time.monotonic()
        while True:
            time.sleep(POLL_SECONDS)
            now, latest = time.monotonic(), self._look()
            if now >= self._next_sweep:
                self._sweep()
            if latest != seen:
                if now - still > _RESTLESS_SECONDS:
                    names = ", ".join(str(k) for k in latest if latest[k] != seen.get(k))
                    logger.warning("nothing is reloaded while the files of %s keep changing", names)
                    still = now
                seen, changed = latest, now
            elif now - changed >= STILL_SECONDS:
                if self._is_asked or seen != self._tried:
                    self._reload(seen, on_loop)
                still = time.monotonic()

    def watch(self, on_loop: _OnLoop) -> None:
        """Never returns. `on_loop` runs a function on the event loop, and waits for it."""
        while True:
            try:
                self._poll(on_loop)
            except BaseException:  # as from a folder that may not be read; no signal comes here
                logger.exception("cannot reload the ops, so those in service stay")
            time.sleep(_RETRY_SECONDS)
