"""Whether this machine can run real programs."""

import select
import sys

from gradwave.emulation.namespaces import Namespaces
from gradwave.emulation.pacing import open_relay
from gradwave.harness.support.platforms import UnavailableError, describe


def try_namespaces() -> str:
    """Set up one node as a run does, and start nothing in it. Raises an error that names what is missing."""
    if sys.platform != "linux":
        raise UnavailableError(f"real programs need Linux, and this is {describe()}")
    with Namespaces([["true"]], "/", {}, 1500, wired_server=False) as namespaces, select.epoll() as watched:
        open_relay(namespaces, watched.fileno(), 1500, most_lag_s=1)
    return "namespaces and netfilter's queue work"
