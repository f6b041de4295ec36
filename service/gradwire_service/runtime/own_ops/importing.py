"""Importing the operator's Python files afresh, with the helper modules beside them."""

import importlib
import importlib.util
import itertools
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from .opened import OPENED

_numbers = itertools.count()


def _watch(path: Path) -> None:
    if opened := OPENED.get():
        opened.add(path)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Never from a .pyc file, which misses an edit that keeps the size within one second."""
        _watch(path := Path(self.path))
        return self.source_to_code(path.read_bytes(), self.path)


class _Helpers:
    """Finds what lies beside the operator's files, after all that is on `sys.path`."""

    def __init__(self) -> None:
        self.folders: list[str] = []  # that of the source which is being loaded comes first
        self.package = ""  # of that source, if it is a module
        self.names: set[str] = set()  # that have been found

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        if parent and parent not in self.names:
            return None
        spec = PathFinder.find_spec(name, path)
        spec = spec or PathFinder.find_spec(name, path or self.folders)
        if spec is None:
            for folder in (path or self.folders)[:1] if name != self.package else ():
                _watch(Path(folder, name.rpartition(".")[2] + ".py"))  # in case it comes
            return None
        places = spec.submodule_search_locations or [spec.origin or ""]
        is_beside = any(str(Path(each).parent) in self.folders for each in places)
        if not (parent or is_beside or name == self.package):
            return None
        if type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        if spec.loader is None or type(spec.loader) is _Loader:  # native code cannot load twice
            self.names.add(name)
        return spec


_HELPERS = _Helpers()


def start_afresh(folders: Sequence[Path], package: str = "") -> None:
    """Forget the helpers so far. The functions that were defined with them keep theirs."""
    if _HELPERS not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _HELPERS)
    while _HELPERS.names:
        sys.modules.pop(_HELPERS.names.pop(), None)
    _HELPERS.folders, _HELPERS.package = list(dict.fromkeys(map(str, folders))), package
    importlib.invalidate_caches()


def import_file(path: Path) -> None:
    """Under a name of its own, since one like random.py would hide another module."""
    if path.suffix != ".py":
        raise ValueError("its name must end in .py or .onnx")
    loader = _Loader(f"_gradwire_ops_{next(_numbers)}", str(path))
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    _HELPERS.names.add(spec.name)
    loader.exec_module(module)
