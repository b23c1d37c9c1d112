"""What real programs cannot have is refused by name. None of these tests needs a namespace."""

import platform
import sys

import pytest
from programs_support import programs

import gradwave
from gradwave.commands import doctor
from gradwave.harness.support.errors import InputError
from support import settings_of

TABLE = programs(["true"], ["true"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"algorithm": TABLE["algorithm"] | {"server": "python a.py"}}, r"algorithm.server.*\['python', 'a.py'\]"),
        ({"algorithm": TABLE["algorithm"] | {"worker": []}}, "algorithm.worker.*list of words"),
        ({"network": {"kind": "links"}}, "programs.*links"),
        ({"network": {"transport": "udp"}}, "programs.*network.transport"),
        ({"task": {"dataset": "mnist"}}, "task.dataset"),
        ({"messages": {"codec": "int8"}}, "messages.codec"),
        ({"workers": {"sample_time_s": 1}}, "workers.sample_time_s"),
        ({"workers": {"count": 251}}, "workers.count"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        settings_of(defaults=True, **TABLE | change)


def test_it_is_refused_elsewhere_than_linux(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(InputError, match='"programs" needs Linux, and this is Darwin'):
        settings_of(defaults=True, **TABLE)
    assert doctor._outcome("programs", doctor._programs) == "absent"
    assert "need Linux" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_the_doctor_names_what_a_tool_said_or_which_is_missing(monkeypatch, tmp_path, capsys):
    for tool in ("unshare", "mount", "ip", "iptables-restore"):
        (tmp_path / tool).write_text("#!/bin/sh\necho 'unshare failed: Operation not permitted' >&2\nexit 1\n")
        (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert doctor._outcome("programs", doctor._programs) == "absent"
    assert "Operation not permitted" in capsys.readouterr().out
    monkeypatch.setattr("shutil.which", lambda tool, path: None if tool == "ip" else str(tmp_path / tool))
    assert doctor._outcome("programs", doctor._programs) == "absent"
    assert "apt install iproute2" in capsys.readouterr().out


def test_an_environment_cannot_wait_for_real_programs():
    pytest.importorskip("gymnasium")
    with pytest.raises(InputError, match='"programs"'):
        gradwave.make_env(TABLE, agent="controller")
