"""Digests that change when a user's code, weights or data do, and only then."""

import ast
import functools
import hashlib
import itertools
import sys
import sysconfig
import traceback
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xxhash

from gradwave.harness.support.files import file_digest

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_BOOKKEEPING = {"__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_PLAIN = (types.NoneType, str, int, float, complex, types.EllipsisType)
_OBJECTS_IN_A_GLANCE = 50
_SAMPLED_VALUES, _SAMPLED_ITEMS = 256, 16
_FILES_OF_A_LIBRARY = 100

CachedFunction: Any = type(functools.cache(print))


def is_library(filename: str) -> bool:
    """Whether a source file belongs to Python, an installed package or gradwave, and not to the user."""
    ours = str(Path(__file__).parents[2])
    return filename.startswith((*_LIBRARY_FOLDERS, ours, "<frozen")) or "site-packages" in filename


def users_traceback(error: BaseException) -> str:
    """The traceback from the first frame of the user's own code on; all of it, if there is none."""
    frames = error.__traceback__
    while frames and is_library(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    if frames is None and not isinstance(error, SyntaxError):
        frames = error.__traceback__
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def is_users_module(name: str | None) -> bool:
    if name is None or name == "__main__" or name not in sys.modules:
        return True
    filename = vars(sys.modules[name]).get("__file__")
    return isinstance(filename, str) and Path(filename).is_absolute() and not is_library(filename)


def local_sources(path: Path, folder: Path | None = None) -> list[Path]:
    """A Python file, then the files in or below a folder (by default its own) that it imports, at any depth."""
    found, folder = [path], folder or path.parent
    for source in found:
        try:
            tree = ast.parse(source.read_bytes())
        except (SyntaxError, ValueError):
            continue  # Loading the file reports this, with the line.
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                root, names = folder, [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                root = source.parents[node.level - 1] if 0 < node.level < len(source.parts) else folder
                names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            else:
                continue
            for name in names:
                stem = root
                for part in filter(None, name.split(".")):
                    stem /= part
                    candidates = (stem.with_suffix(".py"), stem / "__init__.py")
                    found.extend(file for file in candidates if file.is_file() and file not in found)
    return found


def object_digest(root: object) -> str:
    """A digest of a live object that is the same in every process.

    Pickles will not do: they hold memory addresses, file names and random class ids.
    """
    _large_package_digest.cache_clear()  # Its files may have been edited since the last call.
    return _digest(root, glancing=False)


def state_digest(root: object, without: Iterable[object] = (), sampling: bool = False) -> tuple[str, list[object]]:
    """A quicker digest of an object as it is now, in which a user's module counts by its variables, not its files.

    Also returns the parts that could not be looked into.

    Args:
        without: Parts that count only by their place in this list.
        sampling: Read only a sample of each long list or array. That serves to notice a change within one process.
    """
    unreadable: list[object] = []
    return _digest(root, False, without, unreadable, sampling), unreadable


def _digest(
    root: object,
    glancing: bool,
    without: Iterable[object] = (),
    unreadable: list[object] | None = None,
    sampling: bool = False,
) -> str:
    """A glance reads only the start of an object, and enters no set: enough to put a set's members in order."""
    digest = hashlib.sha256() if unreadable is None else xxhash.xxh3_128()
    # It holds each object, so that no id is used again.
    visited: dict[int, tuple[int, object]] = {id(part): (-place, part) for place, part in enumerate(without, 1)}
    stack = [root]
    while stack and not (glancing and len(visited) > _OBJECTS_IN_A_GLANCE):
        value = stack.pop()
        if isinstance(value, bytes | bytearray | memoryview):
            digest.update(value)
        elif isinstance(value, _PLAIN):
            digest.update(f"{value!r},".encode(errors="backslashreplace"))
        elif id(value) in visited:
            digest.update(b"@%d," % visited[id(value)][0])
        else:
            if not isinstance(value, tuple | frozenset):  # Whether equal constants are shared is chance.
                visited[id(value)] = (len(visited), value)
            if glancing and isinstance(value, set | frozenset):
                parts = [len(value)]
            else:
                parts = (sampling and _sample(value)) or _parts(value, unreadable)
            digest.update(f"{type(value).__name__}:{len(parts)},".encode())
            stack.extend(reversed(parts))
    return digest.hexdigest()


def _sample(value: Any) -> list[Any] | None:
    """None for what is read whole. A tensor also counts the writes to it."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.Tensor) and value.layout == torch.strided:
        some = value.detach()[:: 1 + len(value) // _SAMPLED_ITEMS] if value.numel() > _SAMPLED_VALUES else value
        return [tuple(value.shape), value.is_inference() or value._version, *_parts(some, None)]
    if numpy and isinstance(value, numpy.ndarray):
        values = value.flat[:: 1 + value.size // _SAMPLED_VALUES]
        return [value.shape, values.tolist() if value.dtype.hasobject else values.tobytes()]
    if type(value) in (list, tuple, dict) and len(value) > _SAMPLED_VALUES:
        items = value.values() if isinstance(value, dict) else value
        return [len(value), *itertools.islice(items, 0, None, len(value) // _SAMPLED_ITEMS)]
    return None


def _parts(value: Any, unreadable: list[object] | None) -> list[Any]:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        dense = value.detach().cpu().to_dense().flatten().contiguous()
        raw = dense.view(torch.uint8).numpy().data if dense.numel() else b""
        return [str(value.dtype), tuple(value.shape), value.requires_grad, raw]
    if type(value) in (list, tuple):
        return list(value)
    if type(value) in (dict, types.MappingProxyType):
        return [part for item in value.items() for part in item]
    if isinstance(value, set | frozenset):
        # Members join the walk, since one that leads back to its set would make a digest of its own recur for ever.
        members = sorted(((_digest(member, glancing=True), member) for member in value), key=lambda pair: pair[0])
        return [glance if isinstance(member, _PLAIN) else member for glance, member in members]
    if isinstance(value, types.ModuleType | type | types.FunctionType):
        module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
        if package := _large_package_digest(str(module).partition(".")[0]):
            return [package, module] if isinstance(value, types.ModuleType) else [package, *_from_library(value)]
    if isinstance(value, types.ModuleType):
        filename = vars(value).get("__file__") or ""
        own = filename and is_users_module(value.__name__) and Path(filename).is_file()
        if own and unreadable is not None:
            return [{name: part for name, part in vars(value).items() if not name.startswith("__")}]
        return [value.__name__, *(map(file_digest, local_sources(Path(filename))) if own else ())]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, type | types.FunctionType):
        return _definition(value) if is_users_module(value.__module__) else _from_library(value)
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, classmethod | staticmethod | CachedFunction):
        return [value.__wrapped__]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # What cannot be pickled holds no state that could reach a run.
        if unreadable is not None:
            unreadable.append(value)
        return []
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if index in (3, 4) and part else part for index, part in enumerate(reduced)]


@functools.cache
def _large_package_digest(name: str) -> str | None:
    """Of the files of a package that is a library in all but its place, such as one on `PYTHONPATH`.

    Following its imports would take minutes, and its live objects hold loggers and caches that differ by process.
    """
    filename = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
    if not filename.endswith("__init__.py") or not is_users_module(name):
        return None
    files = sorted(file for file in Path(filename).parent.rglob("*.py") if file.is_file())
    if len(files) < _FILES_OF_A_LIBRARY:
        return None
    return hashlib.sha256("".join(map(file_digest, files)).encode()).hexdigest()


def _from_library(value: type | types.FunctionType) -> list[Any]:
    """Its name. One that a library made on request may also hold what the user gave it."""
    members = vars(value).values() if isinstance(value, type) else [value]
    functions = [member for member in members if isinstance(member, types.FunctionType)]
    enclosed = list(map(_enclosed, functions)) if "<locals>" in value.__qualname__ else []
    return [value.__module__, value.__qualname__, *enclosed]


def _enclosed(function: types.FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]


def _definition(value: type | types.FunctionType) -> list[Any]:
    if isinstance(value, type):
        members = {name: member for name, member in vars(value).items() if name not in _BOOKKEEPING}
        return [value.__qualname__, value.__bases__, members]
    codes, names = [value.__code__], set[str]()
    for code in codes:
        names.update(code.co_names)
        codes.extend(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    used = {name: value.__globals__[name] for name in sorted(names) if name in value.__globals__}
    return [value.__code__, value.__defaults__, value.__kwdefaults__, used, _enclosed(value)]
