"""Where gradwave keeps what it compiles and downloads."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """`GRADWAVE_CACHE_DIR`, or else the user's cache folder. It may not exist yet."""
    chosen = os.environ.get("GRADWAVE_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("gradwave")
