"""Loading one of the operator's sources. This is the only code that a server takes from outside."""

import importlib
import importlib.util
import inspect
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gradwire._array import Definition, collecting_ops
from gradwire._core import FORMS, CallError, TooLargeError, find_op, is_taken
from gradwire._wire import describe

from ...backends import Backend
from ..execution import execute
from ..reading.arguments import Arguments
from ..reading.calls import TracedOp, infer, prepare, version_of
from ..reading.versions import Version
from . import onnx_files
from .importing import import_file, start_afresh
from .opened import Opened, Stamps, noting
from .records import records

Source: TypeAlias = Path | str  # a file or a folder, or else a module's name

_RESERVED = (*FORMS, "run", "put", "fetch")  # steps, and the metrics' labels for routes


class BadOps(Exception):
    """The operator's ops cannot be served. The message has the file and the line."""


class OwnOp(NamedTuple):
    name: str
    file: str
    line: int | None
    version: Version
    records: list[TracedOp]


@dataclass(eq=False)
class Load:
    """What came of loading a source once."""

    file: str
    stamps: Stamps
    version: Version = field(default_factory=Version)
    ops: list[OwnOp] = field(default_factory=list)
    fault: str = ""


def place_of(file: str, line: int | None) -> str:
    return f"{file}, line {line}" if line else file


@contextmanager
def _blaming(file: str, line: int | None, doing: str) -> Iterator[None]:
    """Any error becomes BadOps, at the last line of `file` that it passed through."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = error.__cause__ or error
        for frame in traceback.extract_tb(cause.__traceback__):
            line = frame.lineno if frame.filename == file else line
        detail = f"{type(cause).__name__}: {cause}"
        if isinstance(cause, SyntaxError) and cause.filename:
            file, line, detail = cause.filename, cause.lineno, f"SyntaxError: {cause.msg}"
        raise BadOps(f"{place_of(file, line)}: {doing}: {detail}") from error


def source_of(text: str) -> Source:
    path = Path(text).expanduser().absolute()
    is_folder = path.is_dir() and not (text.isidentifier() and (path / "__init__.py").exists())
    is_file = text.endswith((".py", ".onnx")) or not all(map(str.isidentifier, text.split(".")))
    return path if is_folder or is_file else text


def listed(sources: Sequence[Source], missing_too: bool = False) -> list[Source]:
    """The files and modules that these stand for now."""
    found: list[Source] = []
    for each in sources:
        if isinstance(each, Path) and each.is_dir():
            found += sorted(x for x in each.glob("[!_.]*") if x.suffix in (".py", ".onnx"))
        else:
            found.append(each)
    return [x for x in dict.fromkeys(found) if isinstance(x, str) or missing_too or x.exists()]


def _folders(source: Source) -> list[Path]:
    """Where its helpers may lie. A link has two such places."""
    if isinstance(source, str):
        return [Path.cwd()]
    return [source.resolve().parent, source.parent.resolve()]


def _definitions(source: Source, others: Sequence[Source], loaded: Load) -> list[Definition]:
    folders = [folder for each in (source, *others) for folder in _folders(each)]
    start_afresh(folders, source.partition(".")[0] if isinstance(source, str) else "")
    with collecting_ops() as defined:
        if isinstance(source, str):
            with _blaming(source, None, "cannot import it"):
                spec = importlib.util.find_spec(source)
            loaded.file = (spec and spec.origin) or source
        with _blaming(loaded.file, None, "cannot import it"):
            if isinstance(source, str):
                importlib.import_module(source)
            elif source.suffix == ".onnx":
                defined.append(onnx_files.definition(source))
            else:
                import_file(Path(loaded.file))
    return defined


def _place(definition: Definition, file: str) -> tuple[str, int | None, str]:
    function = definition.function
    code = getattr(inspect.unwrap(function), "__code__", None)
    if not (hasattr(function, "__name__") and (code or definition.inputs is not None)):
        raise BadOps(f"{file}: gradwire.op needs a function that has a name, not {function!r}")
    if code is None:
        return file, None, function.__name__
    return str(Path(code.co_filename).resolve()), code.co_firstlineno, function.__name__


def _check_name(name: str, earlier: Sequence[OwnOp]) -> None:
    if not re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII):  # a file's stem may have . and -
        raise ValueError("its name must be ASCII letters, digits and _, and start with a letter")
    if name.endswith(("_grad", "_jvp")):
        raise ValueError("names that end in _grad or _jvp are taken, by derivatives")
    is_built_in = is_taken(name) and not version_of(find_op(name))
    if is_built_in or name in _RESERVED or any(op.name == name for op in earlier):
        raise ValueError(f"the name {name} is taken")


def _try_out(op: TracedOp, definition: Definition, backend: Backend) -> None:
    """Compute its example. With only declared inputs, see at least that its weights fit."""
    if op.example:
        execute(backend, prepare(op, op.example))
    elif declared := definition.inputs:
        least = {k: replace(x, shape=tuple(map(abs, x.shape))) for k, x in declared.items()}
        try:
            infer(op, {name: describe(spec) for name, spec in least.items()}, Arguments())
        except TooLargeError:
            raise
        except CallError:
            pass  # it need not take a size of 1


def load(source: Source, others: Sequence[Source], backend: Backend) -> Load:
    """It may import what lies beside it, or beside any of the `others`."""
    opened = Opened()
    if isinstance(source, Path):
        opened.add(source)
    loaded = Load(str(source.resolve() if isinstance(source, Path) else source), opened.stamps)
    try:
        with noting(opened):
            defined = _definitions(source, others, loaded)
        for (file, line, name), each in {_place(x, loaded.file): x for x in defined}.items():
            with _blaming(file, line, f"cannot serve {name}"):
                _check_name(name, loaded.ops)
                with noting(opened):
                    found = records(each, loaded.version)
                _try_out(found[0], each, backend)
            loaded.ops.append(OwnOp(name, file, line, loaded.version, found))
        loaded.version.digest = opened.digest()
    except BadOps as fault:
        loaded.fault = str(fault)
    return loaded
