"""What several test files need."""

import functools
import io
import os
import runpy
import subprocess
import sys
import types
from pathlib import Path

import pytest

from gradwave.harness.settings.parse import parse
from gradwave.harness.settings.run import RunSettings
from gradwave.harness.support.platforms import has_ns3, missing_ns3
from gradwave.runs import simulation
from gradwave.store.parts import read_part
from gradwave.validation.cells import plain_cell

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
HAS_NS3 = has_ns3()
needs_ns3 = pytest.mark.skipif(not HAS_NS3, reason="needs ns-3")


def is_refused_ns3(text):
    return not HAS_NS3 and str(missing_ns3()) in text


def importing_from(site):
    """The environment in which Python takes gradwave from this folder. An editable install would come first."""
    finders = "[finder for finder in sys.meta_path if 'ScikitBuild' not in type(finder).__name__]"
    (site / "sitecustomize.py").write_text(f"import sys\nsys.meta_path[:] = {finders}\n")
    return {"PYTHONPATH": str(site)}


def shared(name):
    """A file or folder of ../shared; skips the test where it is absent."""
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}, which is not part of the repository")
    return path


def plainly(table):
    """The experiment, whose Wi-Fi is the plain cell of the formulas wherever it does not say otherwise."""
    network = table.get("network", {})
    is_wifi = isinstance(network, dict) and network.get("kind", "wifi") == "wifi"
    return table | {"network": plain_cell(**network)} if is_wifi else table


def settings_of(defaults=False, **table):
    """Checked settings from sections given as dicts. Wi-Fi starts from the plain cell, or else from the `defaults`."""
    return parse(RunSettings, table if defaults else plainly(table))


def simulate(repetition=0, **table):
    """One run in this process: quicker than `gradwave.run`, and its tables are the same DataFrames."""
    files = simulation.simulate(settings_of(**table), repetition)
    tables = {name: arrow.to_pandas() for name, arrow in read_part(io.BytesIO(files.part)).items()}
    weights = None
    if files.weights[0] is not None:
        import safetensors.torch

        weights = safetensors.torch.load(files.weights[0])
    return types.SimpleNamespace(**tables, run=tables["runs"].iloc[0], weights=weights, files=files)


def command(*arguments, cwd=None, env=None, timeout=400):
    """The `gradwave` program, as a user runs it."""
    ended = subprocess.run(
        [sys.executable, "-m", "gradwave", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    if is_refused_ns3(ended.stderr):
        pytest.skip("needs ns-3")
    return ended


@functools.cache
def public_names():
    return runpy.run_path(str(ROOT / "tests/promises/surface.py"))["names"]()
