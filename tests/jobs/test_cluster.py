"""`--cluster`, on a real Dask scheduler with two worker processes on loopback."""

import contextlib
import importlib
import json
import os
import socket
import subprocess
import sys
import types

import psutil
import pytest

import gradwave
from gradwave import GradwaveError, InputError
from gradwave.jobs import cluster as cluster_module
from study_support import (
    Counted,
    Gate,
    assert_same_tables,
    controller,
    is_gone,
    parts,
    started,
    traffic,
    training,
    wait_until,
)

distributed = pytest.importorskip("distributed", reason="needs the extra: pip install '.[cluster]'")

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextlib.contextmanager
def scheduler(folder):
    """Yields its address, a client, and a function that adds a worker."""
    file = folder / "scheduler.json"
    with contextlib.ExitStack() as stack:
        arguments = "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", file
        process = stack.enter_context(started(*arguments, module="dask", cwd=folder, **QUIET))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        client = stack.enter_context(distributed.Client(address, set_as_default=False))

        def add_worker(**options):
            count = len(client.nthreads())
            arguments = "worker", address, *LOOPBACK, "--nthreads", 1, "--no-nanny", "--local-directory", folder
            worker = stack.enter_context(started(*arguments, module="dask", cwd=folder, **QUIET, **options))
            wait_until(lambda: len(client.nthreads()) > count)
            return worker

        yield types.SimpleNamespace(address=address, client=client, add_worker=add_worker, process=process)


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    with scheduler(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def cluster(_shared):
    while len(_shared.client.nthreads()) < 2:
        _shared.add_worker()
    return _shared


def test_the_users_files_travel_to_the_workers_and_the_weights_come_back(cluster, tmp_path):
    (tmp_path / "knobs").mkdir()
    (tmp_path / "knobs" / "fixed.py").write_text("P = 0.125")
    body = (
        f"from knobs import fixed\nassert not __file__.startswith({str(tmp_path)!r}) or os.getppid() == {os.getpid()}"
    )
    (tmp_path / "d.csv").write_text("x,label\n" + "".join(f"{row},{row % 2}\n" for row in range(40)))
    own = controller(tmp_path, body + "\nreturn fixed.P")
    experiment = training(task={"dataset": tmp_path / "d.csv"}, controller=own)
    remote, local = gradwave.run(experiment, cluster=cluster.address), gradwave.run(experiment)
    assert_same_tables(remote, local)
    assert all(values.equal(remote.weights()[name]) for name, values in local.weights().items())


@pytest.mark.long
def test_workers_with_no_disk_in_common_train_once_for_all_lossless_points(tmp_path):
    counted = Counted(tmp_path)
    with scheduler(tmp_path) as running:
        for machine in "ab":
            running.add_worker(env=os.environ | {"GRADWAVE_CACHE_DIR": str(tmp_path / machine)})
        counted.experiment["sweep"] = {"network.rate_bps": [1e5 * k for k in range(1, 9)]}
        remote = gradwave.run(counted.experiment, cluster=running.address)
        assert counted.take_steps() == 30
        assert all(any((tmp_path / machine).glob("checkpoints-*")) for machine in "ab")
        gradwave.run(counted.experiment, cluster=running.address)
        assert counted.take_steps() == 30  # Another study's entries are not met.
    assert_same_tables(remote, gradwave.run(counted.experiment))


@pytest.mark.long
def test_a_live_class_takes_its_module_along_and_what_it_prints_comes_back(cluster, tmp_path, monkeypatch, capsys):
    controller(tmp_path, "print('from afar')\nreturn 0.125")
    monkeypatch.syspath_prepend(tmp_path)
    live = importlib.import_module("mine").Mine
    try:
        results = gradwave.run(traffic(controller={"kind": live}), cluster=cluster.address)
    finally:
        del sys.modules["mine"]
    assert set(results.workers["persistence"]) == {0.125}
    assert capsys.readouterr().err.count("from afar") == 4 * 3 * 10


def test_an_abort_fails_one_run_and_no_worker(cluster, tmp_path):
    workers = cluster.client.run(os.getpid)
    own = controller(tmp_path, "if seen.queue_packets > 20: os.abort()\nreturn 0.1")
    with pytest.raises(GradwaveError, match="2 of 4 runs failed"):
        gradwave.run(traffic(loads=[10, 0.01], controller=own), tmp_path / "out", cluster=cluster.address)
    assert len(parts(tmp_path / "out")) == 2
    with pytest.raises(InputError, match="MaxDelay"):
        gradwave.run(traffic(network={"attributes": {"ns3::WifiMacQueue::MaxDelay": "soon"}}), cluster=cluster.address)
    assert cluster.client.run(os.getpid) == workers


def test_a_sweep_that_loses_a_worker_midway_gives_the_tables_of_a_local_run(cluster, tmp_path):
    gate, out = Gate(tmp_path), tmp_path / "out"
    with started("run", gate.file, "--no-plot", "--out", out, "--cluster", cluster.address) as study:
        children = gate.held(2)
        children[0].parent().kill()
        gate.open()
        assert study.communicate()[1] == ""
    assert study.returncode == 0
    assert len(cluster.client.nthreads()) == 1
    assert_same_tables(out, gradwave.run(gate.file))
    wait_until(lambda: all(map(is_gone, children)))


@pytest.mark.long
def test_ctrl_c_stops_the_runs_on_the_workers(cluster, tmp_path):
    gate = Gate(tmp_path)
    with started("run", gate.file, "--out", tmp_path / "out", "--cluster", cluster.address) as study:
        children = gate.held(2)
        study.terminate()
        assert study.communicate()[1].startswith("Interrupted.")
    wait_until(lambda: all(map(is_gone, children)))
    wait_until(lambda: not any(psutil.Process(pid).children() for pid in cluster.client.run(os.getpid).values()))


def test_a_worker_with_another_version_is_refused_by_name(cluster, tmp_path):
    (other := tmp_path / "site" / "torch-1.0.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Name: torch\nVersion: 1.0\n")
    worker = cluster.add_worker(env=os.environ | {"PYTHONPATH": os.pathsep.join([str(other.parent), *sys.path])})
    with pytest.raises(InputError, match=r"a worker has other software \(torch here is .*, on .* is 1\.0\)"):
        gradwave.run(traffic(), tmp_path / "out", cluster=cluster.address)
    assert not (tmp_path / "out").exists()
    worker.kill()
    wait_until(lambda: len(cluster.client.nthreads()) == 2)


def test_what_is_too_large_to_travel_is_refused(cluster, tmp_path):
    with (tmp_path / "mine.py").open("w") as file:
        file.write("#" * 2000)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=r"controller\.kind: 2,000 bytes"):
        patch.setattr(cluster_module, "MAX_PAYLOAD_BYTES", 1999)
        gradwave.run(traffic(controller={"kind": f"{file.name}:Mine"}), cluster=cluster.address)


def test_a_wrong_address_or_jobs_beside_a_cluster_is_bad_input(monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{deaf.getsockname()[1]}", "nonsense://127.0.0.1", ""):
            with pytest.raises(InputError, match=r"--cluster: .*tcp://head:8786"):
                gradwave.run(traffic(), cluster=address)
        with pytest.raises(InputError, match="--jobs: a cluster"):
            gradwave.run(traffic(), cluster=f"tcp://127.0.0.1:{deaf.getsockname()[1]}", jobs=2)


@pytest.mark.long
def test_a_study_waits_for_its_first_worker_and_keeps_its_runs_when_the_scheduler_dies(tmp_path):
    gate, out = Gate(tmp_path), tmp_path / "out"
    with scheduler(tmp_path) as own, started("run", gate.file, "--out", out, "--cluster", own.address) as study:
        assert study.stderr.readline() == f"Waiting for a worker to join {own.address}.\n"
        own.add_worker()
        gate.held()
        wait_until(lambda: len(parts(out)) == 2)
        own.client.close()
        own.process.kill()
        said = study.communicate()[1]
    assert study.returncode == 1
    assert said.startswith("error: --cluster: lost touch"), said
    gate.open()
    assert_same_tables(gradwave.run(gate.file, out), gradwave.run(gate.file))
