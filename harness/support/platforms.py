"""Which machines can have ns-3, as pyproject.toml declares, and what to tell the users of the others."""

import importlib.util
import platform
import sys

from gradwave.harness.support.errors import GradwaveError

NS3_VERSION = "3.44"
NS3_PLATFORMS = "ns-3 comes only for Python 3.11 to 3.13 on Linux, x86-64"


class UnavailableError(GradwaveError):
    """This platform cannot have a package. Nothing is wrong with the install."""


def describe() -> str:
    return f"Python {sys.version_info[0]}.{sys.version_info[1]} on {platform.system()}, {platform.machine()}"


def has_ns3() -> bool:
    return importlib.util.find_spec("ns") is not None


def missing_ns3() -> GradwaveError:
    """What to raise where ns-3 is not installed."""
    refusal = f'network: {NS3_PLATFORMS}, and this is {describe()}; set network.engine = "fast", or'
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return UnavailableError(f"{refusal} use the Docker image")
    if sys.version_info >= (3, 14):
        return UnavailableError(f"{refusal} install gradwave under Python 3.13")
    return GradwaveError(
        f"ns-3 is not installed; pip install 'ns3=={NS3_VERSION}.post0', or set network.engine = \"fast\""
    )
