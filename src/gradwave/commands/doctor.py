"""`gradwave doctor`."""

import contextlib
import os
import shlex
from collections.abc import Callable
from functools import partial
from typing import Any

from gradwave.harness.support import platforms
from gradwave.harness.support.errors import GradwaveError

_TRIAL = {"workers": {"count": 2}, "task": {"dataset": "digits"}, "stop": {"rounds": 1}}
_NETWORKS = {
    "links": ({"kind": "links"}, None),
    "fading, fast": ({"kind": "fading", "engine": "fast"}, None),
    "wifi, fast": ({"kind": "wifi", "engine": "fast"}, None),
    "wifi, ns-3": ({"kind": "wifi"}, "ns-3"),
    "fading, ns-3": ({"kind": "fading"}, "ns-3"),
}
"""Each with the tool that it cannot do without."""


def doctor() -> None:
    """Check this machine, compile what gradwave needs, and train for a round on each network that it can have."""
    tools = {"platform": _platform, "compiler": _compiler, "cppyy": _cppyy, "ns-3": _ns3, "torch": _torch}
    found = {name: _outcome(name, check) for name, check in (tools | {"folders": _folders}).items()}
    # With a tool broken, each network would only repeat its message.
    if "FAILED" not in found.values():
        for name, (network, tool) in _NETWORKS.items():
            if tool is None or found[tool] == "ok":
                found[name] = _outcome(name, partial(_train, network))
    if failed := [name for name, outcome in found.items() if outcome == "FAILED"]:
        raise GradwaveError(f"not ready: {', '.join(failed)}; the lines above say what to do")
    print("Ready. Try: gradwave run demo" if found["ns-3"] == "ok" else "Ready for the networks above, without ns-3.")


def _outcome(name: str, check: Callable[[], str]) -> str:
    try:
        outcome, said = "ok", check()
    except (GradwaveError, OSError) as error:
        outcome, said = "absent" if isinstance(error, platforms.UnavailableError) else "FAILED", str(error)
    print(f"{outcome:7} {name:13} {said}", flush=True)
    return outcome


def _platform() -> str:
    from gradwave.store.versions import installed

    return f"gradwave {installed('gradwave')}, {platforms.describe()}"


def _compiler() -> str:
    from gradwave.harness.support import native
    from gradwave.harness.support.files import cache_folder
    from gradwave.ns3_scripts.fading import network as fading
    from gradwave.ns3_scripts.wifi import network as wifi

    try:
        return shlex.join(native.compiler())
    except GradwaveError:
        libraries = []
        with contextlib.suppress(platforms.UnavailableError):
            platforms.require_cppyy()
            libraries += [wifi.library(), fading.library()]
        if all(native.cached(library, cache_folder() / "lib") for library in libraries):
            return "none, but nothing is left to compile"
        raise


def _cppyy() -> str:
    from gradwave.store.versions import installed

    platforms.require_cppyy()
    return installed("cppyy")


def _ns3() -> str:
    from gradwave.ns3_scripts.simulator.wheel import ns3_folder
    from gradwave.store.versions import installed

    ns3_folder()
    return installed("ns3")


def _torch() -> str:
    try:
        import torch
    except ImportError as error:
        raise GradwaveError(f"torch does not load ({error}); pip install --force-reinstall torch") from None
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{torch.__version__}, {gpu}"


def _folders() -> str:
    from gradwave.harness.support.files import cache_folder

    data = os.environ.get("GRADWAVE_DATA_DIR")
    return f"cache in {cache_folder()}; data sets " + (f"from {data}" if data else "are downloaded into it")


def _train(network: dict[str, Any]) -> str:
    from gradwave.studies.study import run

    run(_TRIAL | {"network": network}, progress=False)
    return "trained for a round"
