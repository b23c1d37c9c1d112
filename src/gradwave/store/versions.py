"""The software that a result came from."""

import contextlib
import functools
import hashlib
import importlib.metadata
import platform
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_SIMULATING = ("engine", "harness", "ns3_scripts", "runs", "training")


def installed(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


@functools.cache
def versions() -> dict[str, str]:
    """`source` is a digest of the code that simulates, which tells two checkouts of one version apart."""
    digest = hashlib.sha256()
    for folder in _SIMULATING:
        for path in sorted((_PACKAGE / folder).rglob("*")):
            if path.suffix in (".py", ".cc", ".h", ".csv"):
                with contextlib.suppress(FileNotFoundError):  # An editor's lock is a link to nothing.
                    digest.update(path.read_bytes())
    return {
        **{name: installed(name) for name in ("gradwave", "ns3", "torch", "numpy", "scipy", "scikit-learn")},
        "python": ".".join(platform.python_version_tuple()[:2]),
        "source": digest.hexdigest()[:16],
    }


def changed_since_loading() -> str | None:
    return difference(versions(), versions.__wrapped__(), "was", "is now")


def difference(first: dict[str, str], second: dict[str, str], first_is: str, second_is: str) -> str | None:
    """The first version that differs, in words.

    >>> difference({"torch": "2.4"}, {"torch": "2.5"}, "was", "is now")
    'torch was 2.4, is now 2.5'
    """
    for name in first | second:
        if first.get(name) != second.get(name):
            title = "the digest of gradwave's source" if name == "source" else name
            return f"{title} {first_is} {first.get(name, 'unknown')}, {second_is} {second.get(name, 'unknown')}"
    return None
