"""`gradwave doctor`."""

import os
import pkgutil
import shlex
from collections.abc import Callable
from functools import partial
from typing import Any

from gradwave.harness.support import platforms
from gradwave.harness.support.errors import GradwaveError

_TRIAL = {"workers": {"count": 2}, "task": {"dataset": "digits"}, "stop": {"rounds": 1}}
_NETWORKS = {
    "links": {"kind": "links"},
    "fading, fast": {"kind": "fading", "engine": "fast"},
    "wifi, fast": {"kind": "wifi", "engine": "fast"},
}
_NS3_NETWORKS = {"wifi, ns-3": {"kind": "wifi"}, "fading, ns-3": {"kind": "fading"}}
_BRIDGES = ("wifi", "fading", "ip")


def doctor() -> None:
    """Check this machine, compile what gradwave needs, and train for a round on each network that it can have."""
    tools = {"platform": _platform, "engine": _engine, "torch": _torch, "folders": _folders, "ns-3": _ns3}
    found = {name: _outcome(name, check) for name, check in tools.items()}
    if has_ns3 := found["ns-3"] == "ok":
        found["compiler"] = _outcome("compiler", _compiler)
    # With a tool broken, each network would only repeat its message.
    if "FAILED" not in found.values():
        for name, network in (_NETWORKS | (_NS3_NETWORKS if has_ns3 else {})).items():
            found[name] = _outcome(name, partial(_train, network))
        if has_ns3:
            found["ip, ns-3"] = _outcome("ip, ns-3", _compile_ip)
    found["programs"] = _outcome("programs", _programs)
    if failed := [name for name, outcome in found.items() if outcome == "FAILED"]:
        raise GradwaveError(f"not ready: {', '.join(failed)}; the lines above say what to do")
    print(f"Ready. Try: gradwave run demo{'' if has_ns3 else ' --set network.engine=fast'}")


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


def _engine() -> str:
    from gradwave.harness.support.engine import engine

    return f"built from the sources with the digest {engine().SOURCE_DIGEST[:16]}"


def _bridge(name: str) -> Any:
    return pkgutil.resolve_name(f"gradwave.ns3_scripts.{name}.network:library")()


def _compiler() -> str:
    from gradwave.harness.support import native
    from gradwave.harness.support.files import cache_folder

    try:
        return shlex.join(native.compiler())
    except GradwaveError:
        if all(native.cached(_bridge(name), cache_folder() / "lib") for name in _BRIDGES):
            return "none, but nothing is left to compile"
        raise


def _compile_ip() -> str:
    from gradwave.harness.support import native

    native.build(_bridge("ip"))
    return "compiled; it runs with a scenario of your own"


def _programs() -> str:
    from gradwave.emulation.trial import try_namespaces

    return try_namespaces()


def _ns3() -> str:
    from gradwave.ns3_scripts.simulator.wheel import ns3_folder
    from gradwave.store.versions import installed

    ns3_folder()
    return f"{installed('ns3')}, loaded by cppyy {installed('cppyy')}"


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
