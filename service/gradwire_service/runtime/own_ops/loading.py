"""Importing the operator's files. This is the only code that a server takes from outside."""

import importlib
import importlib.util
import inspect
import logging
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gradwire._array import Definition, collecting_ops
from gradwire._core import FORMS, add_op, is_taken

from ...backends import Backend
from ..execution import execute
from ..reading.calls import prepare
from .records import records

_RESERVED = (*FORMS, "run", "put", "fetch")  # steps, and the metrics' labels for routes

logger = logging.getLogger("gradwire")


class BadOps(Exception):
    """The operator's ops cannot be served. The message has the file and the line."""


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
        place = f"{file}, line {line}" if line else file
        raise BadOps(f"{place}: {doing}: {detail}") from error


def _import_file(path: Path) -> None:
    """Under a name of its own, since one like random.py would hide another module."""
    with _blaming(str(path), None, "cannot import it"):
        sys.path.append(str(path.parent))  # for the helpers beside it
        spec = importlib.util.spec_from_file_location(f"_gradwire_ops_{len(sys.modules)}", path)
        if not (spec and spec.loader):
            raise ValueError("its name must end in .py")
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _import(source: str) -> None:
    path = Path(source).expanduser().resolve()
    if path.is_dir() and not (source.isidentifier() and (path / "__init__.py").exists()):
        for each in sorted(path.glob("[!_.]*.py")):
            _import_file(each)
    elif source.endswith(".py") or not all(map(str.isidentifier, source.split("."))):
        _import_file(path)
    else:
        sys.path.append(str(Path.cwd()))
        with _blaming(source, None, "cannot import it"):
            spec = importlib.util.find_spec(source)
        with _blaming((spec and spec.origin) or source, None, "cannot import it"):
            importlib.import_module(source)


def _place(definition: Definition) -> tuple[str, int, str]:
    code = getattr(inspect.unwrap(definition.function), "__code__", None)
    if code is None or not hasattr(definition.function, "__name__"):
        raise BadOps(f"gradwire.op needs a function that has a name, not {definition.function!r}")
    return code.co_filename, code.co_firstlineno, definition.function.__name__


def _check_name(name: str) -> None:
    if not (name.isascii() and name.isidentifier()) or name.startswith("_"):
        raise ValueError("its name must be ASCII letters, digits and _, and start with a letter")
    if name.endswith(("_grad", "_jvp")):
        raise ValueError("names that end in _grad or _jvp are taken, by derivatives")
    if is_taken(name) or name in _RESERVED:
        raise ValueError(f"the name {name} is taken")


def load(sources: Sequence[str], backend: Backend) -> None:
    """Each source is a file, a folder of files, or a module. Every example is computed once."""
    with collecting_ops() as defined:
        for source in sources:
            _import(source)
    # A file that is listed, and that another one imports too, defines its ops twice.
    found = {_place(each): each for each in defined}
    for (file, line, name), definition in found.items():
        with _blaming(file, line, f"cannot serve {name}"):
            _check_name(name)
            op, *derived = records(definition)
            if op.example:
                execute(backend, prepare(op, op.example))
            add_op(op, *derived)
    if found:
        logger.info("serving the ops %s", ", ".join(name for *_, name in found))
    elif sources:
        logger.warning("found no function with @gradwire.op in %s", ", ".join(sources))
