"""Imports of the app's code that exist side by side: one for the server, and one for the client that is running."""

import ast
import builtins
import contextlib
import importlib.abc
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from gradwave.harness.support.replacing import replaced
from gradwave.harness.usercode.fingerprint import is_library, is_users_module
from gradwave.training.algorithms.flower.isolation import caches

Modules = dict[str, types.ModuleType]


class Importer(importlib.abc.MetaPathFinder):
    """Loads the user's modules, but no library's. Each file is compiled once.

    Args:
        stand_ins: What those modules get in place of the modules with these names.
        share: Wraps the code that fills a cache.
        view_of: Gives a module's `__file__`.
    """

    def __init__(self, stand_ins: Modules, share: Callable[[Any], Any], view_of: Callable[[str], str]) -> None:
        def import_module(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            if not level and name in stand_ins:
                return stand_ins[name]
            return builtins.__import__(name, globals, locals, fromlist, level)

        self.modules: Modules = {}
        """Those that are in `sys.modules` now."""
        self._builtins = vars(builtins) | {"__import__": import_module, caches.SHARE: share}
        self._view_of = view_of
        self._specs: dict[tuple[str, ...], ModuleSpec] = {}
        self._code: dict[str, types.CodeType] = {}

    @contextlib.contextmanager
    def installed(self, folder: Path) -> Iterator[None]:
        names = {entry.stem for entry in folder.iterdir()} - {"__main__"}
        namesakes = [name for name in list(sys.modules) if name.partition(".")[0] in names and is_users_module(name)]
        hidden = {name: sys.modules.pop(name) for name in namesakes}
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            # First, as in Flower, since an app is often installed too, and that copy may be older.
            with replaced(sys, "path", [str(folder), *sys.path]), replaced(sys, "dont_write_bytecode", True):
                yield
        finally:
            sys.meta_path.remove(self)
            self.use(hidden)

    def use(self, modules: Modules) -> None:
        """Make these the app's modules. What it imports from now on is added to them."""
        if modules is not self.modules:
            for name in self.modules:
                sys.modules.pop(name, None)
            sys.modules.update(modules)
            self.modules = modules

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        key = name, *map(str, path or sys.path)
        if key not in self._specs:
            if (found := PathFinder.find_spec(name, path)) is None:
                return None
            folders = found.submodule_search_locations
            places = [found.origin] if found.origin else list(folders or ())
            if any(map(is_library, places)) or not (found.origin or ".py").endswith(".py"):
                return None
            spec = self._specs[key] = ModuleSpec(name, _Loader(self, name, found.origin or ""), origin=found.origin)
            spec.submodule_search_locations = None if folders is None else list(folders)
        return self._specs[key]

    def run(self, module: types.ModuleType) -> None:
        name, file = module.__name__, module.__spec__ and module.__spec__.origin
        if file:
            if file not in self._code:
                tree = caches.marked(ast.parse(Path(file).read_bytes(), file))
                self._code[file] = compile(tree, file, "exec", dont_inherit=True)
            vars(module).update(__file__=self._view_of(file), __builtins__=self._builtins, __warningregistry__={})
            exec(self._code[file], vars(module))
        self.modules[name] = sys.modules.get(name, module)


class _Loader(SourceFileLoader):
    """Its base gives the source and the package's resources to whoever asks."""

    def __init__(self, importer: Importer, name: str, file: str) -> None:
        super().__init__(name, file)
        self._importer = importer

    def exec_module(self, module: types.ModuleType) -> None:
        self._importer.run(module)


def release(modules: Modules) -> None:
    """Free their data and close their files now, as the end of a process would. A library may still call their code."""
    for module in modules.values():
        names = vars(module)
        for name, value in list(names.items()):
            if not isinstance(value, type | types.FunctionType | types.ModuleType | str | int) and name[:2] != "__":
                del names[name]
