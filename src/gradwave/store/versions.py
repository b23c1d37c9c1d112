"""The software that a result came from."""

import functools
import hashlib
import importlib.metadata
import platform
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def installed(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


@functools.cache
def versions() -> dict[str, str]:
    """`source` is a digest of the code that simulates, which tells two checkouts of one version apart."""
    digest = hashlib.sha256()
    for folder in ("harness", "ns3_scripts", "training"):
        for path in sorted((_PACKAGE / folder).rglob("*")):
            if path.suffix in (".py", ".cc", ".h"):
                digest.update(path.read_bytes())
    return {
        **{name: installed(name) for name in ("gradwave", "ns3", "torch", "numpy")},
        "python": ".".join(platform.python_version_tuple()[:2]),
        "source": digest.hexdigest()[:16],
    }
