"""Starting real programs, reading what they print, and leaving nothing behind."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pandas as pd
import psutil
import pytest
import tomli_w
from programs_support import PATIENT, needs_namespaces, programs, python, rounds_of  # noqa: F401

import gradwave
from gradwave.analysis.overview import draw_overview
from gradwave.analysis.report.page import write_report
from gradwave.analysis.report.scope import Choices, Scope
from gradwave.harness.support.errors import InputError, RunError
from gradwave.studies.repeat import differences_on_repeating
from study_support import is_gone, started, wait_until
from support import ROOT, simulate

WAITING = ["sleep", "1000"]


def run(table):
    return simulate(defaults=True, **table)


def reporting(*lines):
    return programs(python("print(*sys.argv[1:], sep='\\n')", *lines), WAITING)


def test_a_commands_words_stay_words(tmp_path):
    words = ["a b", "$(touch made)", "; touch made", "*", "", '{"node": {node}}', "{server}:{workers}", "{other}", 7]
    server = python("print(json.dumps([os.getcwd(), *sys.argv[1:]]))", *words)
    printed = json.loads(run(programs(server, ["true"], 3, folder=str(tmp_path))).files.output["server/stdout.txt"])
    assert printed == [str(tmp_path), *words[:5], '{"node": 0}', "10.0.0.1:3", "{other}", "7"]
    assert not list(tmp_path.iterdir())


def test_reported_lines_fill_the_rounds_and_can_stop_the_run():
    lines = ['GRADWAVE_ROUND {"loss": 2, "f1": 0.1, "round": 0}', "NOT_GRADWAVE_ROUND {}"]
    lines += ['INFO: GRADWAVE_ROUND {"loss": 0.5, "accuracy": 0.9, "f1": 0.4, "received": 3}', "GRADWAVE_ROUND"]
    result = run(reporting(*lines) | {"stop": {"accuracy": 0.8, "time_s": 150}})
    assert result.rounds[["round", "loss", "f1", "received"]].to_numpy().tolist() == [[1, 2, 0.1, 0], [2, 0.5, 0.4, 3]]
    assert result.rounds.reported_round[0] == 0 and result.rounds.time_s.is_monotonic_increasing
    assert (result.run.stop_reason, result.run.accuracy, result.run.f1) == ("accuracy", 0.9, 0.4)


@pytest.mark.parametrize("report", ["{'loss': 1}", '{"loss": "low"}', "[1]", '{"weights": [1]}'])
def test_a_report_that_cannot_be_read_is_refused(report):
    with pytest.raises(InputError, match=r"algorithm.server: cannot read its line GRADWAVE_ROUND"):
        run(reporting(f"GRADWAVE_ROUND {report}"))


def test_a_worker_that_fails_ends_the_run_with_its_output():
    worker = python("sys.exit('no such data set') if sys.argv[1] == '2' else time.sleep(1000)", "{node}")
    with pytest.raises(RunError, match=r"(?s)algorithm.worker: .*worker 2 exited with status 1.*no such data set"):
        run(programs(WAITING, worker, 2))


@pytest.mark.parametrize(
    ("program", "cause"), [("no-such-program", "No such file"), ("sleep 1", "item of its own"), ("/", "Permission")]
)
def test_a_program_that_cannot_start_is_named(program, cause):
    with pytest.raises(InputError, match=f"algorithm.worker: cannot start '{program}'.*{cause}"):
        run(programs(WAITING, [program]))


def test_a_time_limit_ends_programs_that_would_wait_for_ever():
    result = run(programs(WAITING, ["true", "{server}:7000"], stop={"time_s": 0.3}))
    assert (result.run.stop_reason, result.run.time_s) == ("time", 0.3)
    assert pd.isna(result.run.exit_status) and result.workers.exit_status.isna().all()


def test_a_workers_exit_status_is_kept(tmp_path):
    server = "while not os.path.lexists('pid') or os.path.exists('/proc/' + os.readlink('pid')):\n    time.sleep(0.02)"
    result = run(programs(python(server), python("os.symlink(str(os.getpid()), 'pid')"), folder=str(tmp_path)))
    assert result.workers.exit_status.tolist() == [0]


def test_a_study_of_programs_resumes_and_has_its_picture_and_report(tmp_path):
    table = rounds_of(2, 20_000, 3, network={"flows": [{"src": 1, "dst": 0, "rate_bps": 1e6}]})
    table["sweep"] = {"network.channel_width_hz": [40e6]}
    first = gradwave.run(table, tmp_path / "study", progress=False).runs
    results = gradwave.run(table | {"repetitions": 2}, tmp_path / "study", progress=False)
    assert results.runs.query("repetition == 0").time_s.tolist() == first.time_s.tolist()
    assert len(results.rounds) == 2 * 3 and len(list(results.folder.glob("files/*/worker-2/stderr.txt"))) == 2
    assert all(axes.has_data() for axes in draw_overview(results, with_instant=False).axes)

    write_report(Scope([results], Choices()), tmp_path)
    flows, over_time = (pd.read_csv(tmp_path / f"tables/program_{name}.csv") for name in ("flows", "traffic"))
    assert len(flows) == 4 and (flows.bytes_delivered >= 3 * 20_000).all()
    drawn = over_time.query("point == 0")
    drawn_bits = (drawn.delivered_bps * drawn.time_s.diff().fillna(drawn.time_s)).sum()
    assert drawn_bits == pytest.approx(first.traffic_bps[0] * first.time_s[0])
    assert set(pd.read_csv(tmp_path / "tables/learning.csv").measure) == {"round_s", "upload_s"}
    with pytest.raises(InputError, match="never repeats exactly"):
        differences_on_repeating(results, 0, 0)


@pytest.mark.parametrize("ending", ["exit", "Ctrl-C", "kill -9", "crash"])
def test_nothing_is_left_after(ending, tmp_path):
    daemon = """
import signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    os.setsid()
    open("started-" + socket.gethostname(), "w")
    time.sleep(1000)
while not os.path.exists("end"):
    time.sleep(0.02)
"""
    (tmp_path / "study.toml").write_text(tomli_w.dumps(programs(python(daemon), python(daemon))))
    with started("run", tmp_path / "study.toml", "--no-plot", "--out", tmp_path / "out") as study:
        wait_until(lambda: len(list(tmp_path.glob("started-*"))) == 2)
        family = psutil.Process(study.pid).children(recursive=True)
        assert len({Path(f"/proc/{process.pid}/ns/net").readlink() for process in family}) == 4
        assert not {"server", "worker-1"} & {name for _, name in socket.if_nameindex()}
        if ending == "exit":
            (tmp_path / "end").touch()
        elif ending == "crash":
            next(process for process in family if process.name() == "unshare").parent().kill()
        else:
            os.killpg(study.pid, signal.SIGINT if ending == "Ctrl-C" else signal.SIGKILL)
        said = study.communicate()[1]
    assert (study.returncode == 0) == (ending == "exit") and "Traceback" not in said
    # Only these processes held the namespaces, and the interfaces and rules were in those.
    wait_until(lambda: all(map(is_gone, family)))


@pytest.mark.skipif(os.getuid() != 0, reason="all the other tests have run without root")
def test_it_needs_no_root():
    """Root's own Python may lie where others cannot read it, so this takes the system's if there is one."""
    python = shutil.which(f"python3.{sys.version_info.minor}", path="/usr/bin") or sys.executable
    nobody = {"user": 65534, "group": 65534, "extra_groups": [], "capture_output": True, "text": True, "timeout": 200}
    packages = [str(ROOT / "src"), *(path for path in sys.path if path.endswith("site-packages"))]
    table = rounds_of(2, 50_000, 2)
    table["algorithm"]["server"][0] = table["algorithm"]["worker"][0] = python
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 65534, 65534)
        nobody |= {"cwd": home, "env": {"HOME": home, "PATH": "/usr/bin:/bin", "PYTHONPATH": ":".join(packages)}}
        trial = ["unshare", "--user", python, "-c", "import gradwave._engine, pandas"]
        if subprocess.run(trial, **nobody).returncode:
            pytest.skip("other users may not make namespaces here, or cannot read this installation")
        Path(home, "study.toml").write_text(tomli_w.dumps(table))
        ended = subprocess.run([python, "-m", "gradwave", "run", "study.toml", "--no-plot", "--json"], **nobody)
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout)[0]["rounds"] == 2


@pytest.fixture
def example(monkeypatch):
    """As in a shell where this environment is activated."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")

    def run(name, time_s, **algorithm):
        monkeypatch.chdir(ROOT / "examples/programs")
        table = tomllib.loads(Path(f"{name}.toml").read_text())
        table.get("cases", [table])[0]["algorithm"] |= PATIENT | algorithm
        return gradwave.run(table | {"stop": {"time_s": time_s}}, progress=False)

    return run


@pytest.mark.skipif(not shutil.which("iperf3"), reason="needs iperf3")
def test_iperf3_sends_at_the_rate_that_its_distance_allows(example):
    results = example("iperf3", 100, worker=["iperf3", "--client", "{server}", "--time", "1"])
    assert set(results.runs.stop_reason) == {"finished"}
    near_bps, far_bps = results.links.query("src == 1").rate_bps
    assert near_bps > 2 * far_bps and (results.flows.groupby("point").bytes_delivered.max() > 10_000).all()


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_distributed_data_parallel_learns_and_its_ring_runs_between_workers(example):
    results = example("ddp", 800)
    assert (results.runs.rounds == 30).all() and (results.runs.accuracy > 0.7).all()
    assert results.flows.query("src > 0 and dst > 0").bytes_delivered.sum() > 2 * 30 * 300_000


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_deployed_flower_app_learns_as_it_does_on_the_simulated_clock(example):
    pytest.importorskip("flwr")
    runs = example("flower", 1500).runs
    assert runs.rounds.tolist() == [3, 3] and (runs.accuracy > 0.8).all()
