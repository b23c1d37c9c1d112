"""A run that shares, resumes or extends gives exactly what it gives alone, and computes only what is new."""

import contextlib
import functools
import random
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from learning_support import blobs, seeded
from torch import nn

import gradwave
from gradwave.training.execution import spill
from gradwave.training.execution.checkpoints import LIMIT_VARIABLE, Checkpoints, Worth
from support import ROOT

MLP = seeded(lambda: nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3)))
NOISY = seeded(lambda: nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3)))
WIDE = seeded(lambda: nn.Sequential(nn.Linear(5, 2000), nn.Linear(2000, 3)))  # 72 kB, so each entry is a file.


def table(model=MLP, rounds=10, rate_bps=1e6, **sections):
    return {
        "task": {"dataset": blobs(), "model": model},
        "workers": {"count": 6, "sample_time_s": 1e-3},
        "algorithm": {"kind": "fedavg", "batch_size": 4},
        "network": {"kind": "links", "rate_bps": rate_bps},
        "stop": {"rounds": rounds},
        **sections,
    }


class Momentum(gradwave.Algorithm):
    def server(self, node):
        weights, velocity = self.task.initial, 0
        for round in range(1, 1000):
            self.send_model(node, weights, node.workers, round)
            updates = {}
            for _ in node.workers:
                message = yield node.recv()
                updates[message.src] = self.read_update(message)
            velocity = 0.5 * velocity + self.mean(updates[worker] for worker in sorted(updates))
            weights = weights + velocity
            node.record(weights)

    def worker(self, node):
        while True:
            model = yield node.recv()
            self.send_update(node, functools.partial(self.train, node.id, model.payload, model.round), model.round)


class WithClosure(Momentum):
    def train(self, *arguments):
        return super().train(*arguments, optimizer=lambda own: torch.optim.SGD(own, lr=self.options["rate"]))


class Smoothed:
    last = 0

    def aggregate(self, updates):
        self.last = (self.last + updates[0].values) / 2
        return self.last


class NoisySgd(torch.optim.SGD):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.grad += 0.1 * torch.randn_like(parameter)
        super().step()


def dithered(values):
    return values + 0.01 * torch.rand_like(values), len(values)


def fedavg(**algorithm):
    return {"algorithm": {"kind": "fedavg", "batch_size": 4, **algorithm}}


STATEFUL = {
    "yogi": fedavg(server_optimizer="yogi"),
    "momentum": fedavg(server_optimizer_options={"momentum": 0.9}),
    "own server optimizer": fedavg(server_optimizer=torch.optim.Adam),
    "own optimizer": fedavg(optimizer=NoisySgd, learning_rate=0.1) | {"task": {"dataset": blobs()}},
    "error feedback": fedavg(workers_per_round=3) | {"messages": {"codec": "topk", "topk_fraction": 0.2}},
    "model differences": {"messages": {"model_codec": "sign"}},
    "own codec": {"messages": {"codec": dithered, "error_feedback": True}},
    "own aggregation": fedavg(aggregation=Smoothed),
    "oort": fedavg(selection="oort", workers_per_round=3),
    "dropout": {"model": NOISY},
    "fedbuff": {"algorithm": {"kind": "fedbuff", "buffer_size": 2}, "messages": {"codec": "sign"}},
    "fedasync": {"algorithm": {"kind": "fedasync"}},
    "gossip": {"algorithm": {"kind": "gossip"}},
    "allreduce": {"algorithm": {"kind": "allreduce"}, "messages": {"codec": "sign"}},
    "hierarchical": {"algorithm": {"kind": "hierarchical"}},
    "windowed_gd": {"algorithm": {"kind": "windowed_gd"}},
    "scaffold": {"algorithm": {"kind": f"{ROOT}/examples/scaffold.py:Scaffold"}},
    "own algorithm": {"algorithm": {"kind": Momentum}, "messages": {"codec": "sign"}},
}


def tidy(folder):
    with contextlib.closing(Checkpoints(folder)) as checkpoints:
        return checkpoints.tidy(Worth.SUPERSEDED)


@pytest.mark.parametrize("name", STATEFUL)
def test_a_longer_run_trains_only_its_new_rounds(make, tmp_path, name):
    whole, first = make(table(**STATEFUL[name])), make(table(rounds=7, **STATEFUL[name]), tmp_path)
    tidy(tmp_path)
    rest = make(table(**STATEFUL[name]), tmp_path)
    assert rest.result == whole.result
    assert 0 < rest.jobs == whole.jobs - first.jobs
    assert rest.measures == 3


def test_an_optimizer_may_reach_its_algorithm_through_a_closure(make, tmp_path):
    slow, fast = (table(rounds=4, algorithm={"kind": WithClosure, "options": {"rate": rate}}) for rate in (0.1, 0.2))
    make(fast, tmp_path)
    make(slow, tmp_path, cut=0.75)
    resumed = make(slow, tmp_path)
    assert (resumed.jobs, resumed.result) == (6, make(slow).result)


def test_lossless_networks_train_and_measure_once(make, tmp_path):
    make(table(), tmp_path)
    other = table(rate_bps=[1e5, 9e5, 3e5, 2e5, 7e5, 5e5])
    shared = make(other, tmp_path)
    assert (shared.jobs, shared.measures) == (0, 0)
    assert shared.result == make(other).result


def test_runs_part_at_the_first_round_that_loses_an_update(make, tmp_path):
    """Worker 6 is asked from round 7 on, and gets through on only one of the networks."""
    late = fedavg(deadline_s=1, selection=lambda seen: range(1, 6 + (seen.round > 6)))
    make(table(rate_bps=[1e6] * 5 + [1], **late), tmp_path)
    parted = make(table(**late), tmp_path)
    assert parted.jobs == 4 * 6
    assert parted.result == make(table(**late)).result


VARIANTS = st.fixed_dictionaries(
    {
        "algorithm": st.sampled_from(
            [
                {"kind": "fedavg", "deadline_s": 0.05},
                {"kind": "fedavg", "deadline_s": 0.05, "server_optimizer": "adam"},
                {"kind": "fedavg", "aggregation": "median", "schedule": "cosine"},
                {"kind": "fedprox", "work_s": 0.02, "deadline_s": 0.05},
                {"kind": "fedbuff", "buffer_size": 2, "max_staleness": 2},
                {"kind": "fedbuff", "buffer_size": 2, "max_staleness": 2, "staleness_exponent": 1},
                {"kind": "gossip", "deadline_s": 0.05},
            ]
        ),
        "messages": st.sampled_from([{}, {"codec": "sign"}, {"codec": "sign", "error_feedback": False}]),
        "rate_bps": st.sampled_from([1e6, [1e6] * 5 + [3e4], [2e5, 9e4] * 3]),
        "rounds": st.sampled_from([4, 6]),
        "measure": st.sampled_from([{}, {"every": 3}, {"samples": 20}]),
    }
)


@settings(max_examples=8)
@given(VARIANTS, VARIANTS, st.sampled_from(["algorithm", "messages", "rate_bps", "rounds", "measure"]), st.randoms())
def test_no_history_of_cuts_and_damage_changes_a_drawn_run(make, one, other, key, draws):
    near = one | {key: other[key]}
    tables = [table(**drawn) for drawn in (one, near)]
    for drawn in tables:
        if drawn["algorithm"]["kind"] == "gossip":
            drawn["messages"] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "checkpoints")
        make(tables[1], folder)
        make(tables[0], folder, cut=draws.random())
        with contextlib.closing(Checkpoints(folder)) as checkpoints, checkpoints._index() as index:
            index.execute("UPDATE entries SET content = x'00' WHERE rowid % 5 = ?", [draws.randrange(7)])
        assert make(tables[0], folder).result == make(tables[0]).result


@pytest.mark.parametrize("seed", range(4))
def test_damaged_files_are_made_again(make, tmp_path, seed):
    draws, folder = random.Random(seed), tmp_path / "checkpoints"
    make(table(WIDE, rounds=3), folder)
    paths = sorted(path for path in folder.iterdir() if path.stat().st_size and (seed % 2 or not path.suffix))
    first = paths[0].read_bytes()
    for path in paths:
        content = bytearray(path.read_bytes())
        for _ in range(50):
            content[draws.randrange(len(content))] ^= 0xFF
        path.write_bytes(draws.choice([content, content[:1000], first if path != paths[0] else b""]))
    assert make(table(WIDE, rounds=4), folder).result == make(table(WIDE, rounds=4)).result
    assert make(table(WIDE, rounds=4), folder).jobs == 0


OWN = """
import json, pathlib, torch
HERE = pathlib.Path(__file__).parent
def read(key): return json.loads((HERE / "config.json").read_text()).get(key, 0)
class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.noise = read("attribute")
    def forward(self, x):
        return super().forward(x + self.noise * self.training) * (1 + read("in forward"))
class Lazy(torch.utils.data.Dataset):
    def __len__(self): return 24
    def __getitem__(self, i): return torch.tensor([i / 9, read("item") * (i == 17)]), i % 2
"""


@pytest.mark.parametrize("key", ["attribute", "in forward", "item"])
def test_a_file_that_no_setting_names_never_meets_a_stale_entry(make, tmp_path, key):
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "config.json").write_text("{}")
    own = table(rounds=2, task={"model": f"{tmp_path}/own.py:Net", "dataset": f"{tmp_path}/own.py:Lazy"})
    before = make(own, tmp_path / "checkpoints")
    assert make(own, tmp_path / "checkpoints").jobs == 0
    (tmp_path / "config.json").write_text(f'{{"{key}": 1}}')
    assert make(own, tmp_path / "checkpoints").result == make(own).result != before.result


def test_a_model_that_registers_hooks_is_shared(make, tmp_path):
    def hooked():
        layer = nn.utils.parametrizations.weight_norm(nn.Linear(5, 3))
        layer.register_forward_hook(lambda layer, inputs, outputs: 2 * outputs)
        return layer

    assert [make(table(hooked, rounds=1), tmp_path).jobs for _ in range(2)] == [6, 0]


def test_another_version_of_any_library_meets_no_entry(make, tmp_path, monkeypatch):
    (tmp_path / "site/layers-1.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    make(table(rounds=1), tmp_path)
    (tmp_path / "site/layers-1.0.dist-info").rename(tmp_path / "site/layers-1.1.dist-info")
    assert make(table(rounds=1), tmp_path).jobs == 6


class WarmingUp(nn.Linear):
    steps = 0

    def forward(self, inputs):
        self.steps += self.training
        return super().forward(inputs) * min(1, self.steps / 100)


class Streaming(nn.Linear):
    def forward(self, inputs):
        self.scales = getattr(self, "scales", None) or (1 / step for step in range(1, 10**6))
        return super().forward(inputs) * next(self.scales)


@pytest.mark.parametrize("kind", [WarmingUp, Streaming])
def test_a_model_with_hidden_state_starts_afresh_and_says_so(make, tmp_path, capsys, kind):
    own = table(seeded(lambda: kind(5, 3)), rounds=4)
    make(own, tmp_path / "cut", cut=0.5)
    assert "starts afresh" in capsys.readouterr().out
    again = make(own, tmp_path / "cut")
    assert again.jobs == 24
    assert again.result == make(own, tmp_path / "alone").result


DRIFTING = """
import torch, world
class Net(torch.nn.Linear):
    def __init__(self): super().__init__(2, 2)
    def forward(self, x): return super().forward(x) * world.scale
class Lazy(torch.utils.data.Dataset):
    def __len__(self): return 24
    def __getitem__(self, i): return torch.tensor([i / 9, i % 2]), (i + world.flip) % 2
def select(seen, name):
    if seen.time_s > 0.05:
        setattr(world, name, 3)
    return seen.workers
"""


@pytest.mark.parametrize(("key", "part", "name"), [("model", "Net", "scale"), ("dataset", "Lazy", "flip")])
def test_a_task_that_other_code_changes_with_the_time_is_not_shared(make, tmp_path, key, part, name):
    """Only the slow network lasts long enough, and by then the rounds that it passed over are no longer stored."""
    (tmp_path / "world.py").write_text("scale, flip = 1, 0")
    (tmp_path / "own.py").write_text(DRIFTING)
    task = {"dataset": (torch.arange(48.0).view(24, 2) / 48, torch.arange(24) % 2), key: f"{tmp_path}/own.py:{part}"}
    own = fedavg(selection=f"{tmp_path}/own.py:select", selection_options={"name": name}) | {"task": task}
    fast, slow = (table(rounds=5, rate_bps=rate_bps, **own) for rate_bps in (1e9, 2e4))
    first = make(fast, tmp_path / "checkpoints")
    tidy(tmp_path / "checkpoints")
    second = make(slow, tmp_path / "checkpoints")
    assert second.result == make(slow).result
    assert second.result[1] != first.result[1]


def test_an_algorithm_that_reaches_into_the_task_gets_what_it_gets_alone(make, tmp_path):
    class Reaching(gradwave.Algorithm):
        def server(self, node):
            task, weights = self.task, self.task.initial
            for round in range(1, 1000):
                if round == self.options["poisoned"]:
                    task.data.train.targets[task.shares[0]] = 0
                weights = weights + self.train(1, weights, round)[1]
                held = {"bias": task.module[0].bias.sum().item(), "mode": task.module.training}
                yield node.sleep(1)
                node.record(weights, **held)

        def worker(self, node):
            yield node.recv()

    tables = [table(rounds=3, algorithm={"kind": Reaching, "options": {"poisoned": round}}) for round in (0, 1, 3, 0)]
    alone = [make(one).result for one in tables]
    assert alone[0] == alone[3] != alone[2]
    assert [make(one, tmp_path).result for one in tables] == alone


def test_the_limit_holds_and_a_run_still_resumes_from_its_last_round(make, tmp_path, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "3e5")
    make(table(WIDE, rounds=20), tmp_path, cut=0.8)
    assert sum(path.stat().st_size for path in tmp_path.iterdir() if not path.suffix) <= 3e5
    resumed = make(table(WIDE, rounds=20), tmp_path)
    assert resumed.jobs == 4 * 6
    assert resumed.result == make(table(WIDE, rounds=20)).result
    assert tidy(tmp_path) < 2.3 * 72_012


def test_a_limit_of_nothing_leaves_no_folder_and_a_wrong_one_is_named(make, tmp_path, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    assert make(table(rounds=1), tmp_path / "checkpoints").jobs == 6
    assert not any(tmp_path.iterdir())
    monkeypatch.setenv(LIMIT_VARIABLE, "5 GB")
    with pytest.raises(gradwave.InputError, match=LIMIT_VARIABLE):
        gradwave.run(table(), tmp_path)


def test_residuals_on_disk_give_what_residuals_in_memory_give(make, monkeypatch):
    tables = [table(rounds=4, **STATEFUL[name]) for name in ("error feedback", "own algorithm")]
    in_memory = [make(one).result for one in tables]
    monkeypatch.setattr(spill, "_IN_MEMORY_BYTES", 1)
    assert [make(one).result for one in tables] == in_memory
