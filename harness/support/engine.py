"""The compiled engine, which is built from engine/ when the package is."""

import functools
import hashlib
import importlib
from pathlib import Path
from typing import Any

from gradwave.harness.support.errors import GradwaveError
from gradwave.harness.support.files import file_digest

SOURCE = (Path(__file__).parents[2] / "engine").resolve()
"""It is installed too, since the bridge to ns-3 is compiled against its headers."""

_BUILD_IT = "run `make engine` in the checkout, or install gradwave again"


def source_digest() -> str:
    """As engine/bindings/digest.cmake works it out."""
    files = [path for pattern in ("[a-z]*.h", "[a-z]*.cc") for path in SOURCE.rglob(pattern)]
    digests = sorted(file_digest(path) for path in files if not path.is_relative_to(SOURCE / "tests"))
    return hashlib.sha256(";".join(digests).encode()).hexdigest()


@functools.cache
def engine() -> Any:
    """The module that engine/bindings defines."""
    try:
        module = importlib.import_module("gradwave._engine")
    except ImportError as error:
        raise GradwaveError(f"the Wi-Fi engine does not load ({error}); {_BUILD_IT}") from None
    if source_digest() != module.SOURCE_DIGEST:
        raise GradwaveError(f"the Wi-Fi engine was built from other sources than those in {SOURCE}; {_BUILD_IT}")
    return module
