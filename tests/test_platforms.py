"""Machines that cannot have ns-3, and those that lack what the install needs."""

import importlib.metadata
import importlib.util
import os
import platform
import runpy
import subprocess
import sys
import sysconfig
import tomllib

import pytest
from packaging.requirements import Requirement

from gradwave.harness.support import native, platforms
from gradwave.harness.support.errors import GradwaveError
from gradwave.ns3_scripts.fading import network as fading
from gradwave.ns3_scripts.wifi import network as wifi
from support import ROOT, simulate

MACHINES = {
    ("linux", "x86_64", 13): {"ns3", "cppyy"},
    ("linux", "x86_64", 14): set(),
    ("linux", "aarch64", 11): set(),
    ("darwin", "arm64", 12): set(),
}


@pytest.fixture
def uninstalled(monkeypatch):
    def distribution(name, find=importlib.metadata.distribution):
        return find("no such package" if name == "ns3" else name)

    monkeypatch.setattr(importlib.metadata, "distribution", distribution)
    monkeypatch.setitem(sys.modules, "cppyy", None)
    for cached in (native.load, wifi.library, fading.library):  # Another test may have loaded the networks.
        cached.cache_clear()


@pytest.mark.parametrize(("system", "machine", "minor"), MACHINES)
def test_what_is_declared_and_what_is_refused_agree(uninstalled, monkeypatch, system, machine, minor):
    environment = {"sys_platform": system, "platform_machine": machine, "python_version": f"3.{minor}"}
    declared = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    wanted = {own.name for own in declared if own.marker and own.marker.evaluate(environment)}
    with monkeypatch.context() as there:
        there.setattr(sys, "platform", system)
        there.setattr(sys, "version_info", (3, minor))
        there.setattr(platform, "machine", lambda: machine)
        installable = "pip install" in str(platforms.missing_ns3())
    assert wanted == MACHINES[system, machine, minor]
    assert installable == bool(wanted)


def test_on_arm_the_networks_that_a_refusal_names_run(uninstalled, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setenv("CXX", "no-such-compiler")
    table = {"workers": {"count": 2}, "stop": {"rounds": 1}}
    for network in ({"kind": "wifi"}, {"kind": "fading"}):
        with pytest.raises(GradwaveError, match=r'x86-64, and this is .*aarch64.*network.engine = "fast"'):
            simulate(network=network, **table)
    for network in ({"kind": "links"}, {"kind": "wifi", "engine": "fast"}, {"kind": "fading", "engine": "fast"}):
        assert simulate(network=network, **table).run.rounds == 1


def test_missing_system_packages_are_named_before_anything_is_installed(monkeypatch, tmp_path):
    command = [sys.executable, ROOT / "tools/install.py", tmp_path / "venv"]
    ended = subprocess.run(command, env=os.environ | {"CXX": "no-such-compiler"}, capture_output=True, text=True)
    assert (ended.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "apt install g++" in ended.stderr
    missing_tools = runpy.run_path(str(command[1]))["missing_tools"]
    monkeypatch.setitem(sys.modules, "ensurepip", None)
    monkeypatch.setattr(sysconfig, "get_path", lambda name: tmp_path)
    venv, headers = missing_tools()
    assert f"python3.{sys.version_info.minor}-venv" in venv and f"python3.{sys.version_info.minor}-dev" in headers
