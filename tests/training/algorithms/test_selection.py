"""Client selection, against hand calculations from the papers' rules."""

import dataclasses
import math
from collections import Counter

import numpy as np
import pytest
import torch
from cellular_support import timed
from learning_support import INSTANT, one_weight_task

from gradwave import Candidate, Candidates
from gradwave.harness.networks.protocol import Link
from gradwave.harness.settings.algorithms.selection import OortOptions
from gradwave.harness.support.errors import InputError
from gradwave.training.algorithms.federated.selection.fedcs import FedCs
from gradwave.training.algorithms.federated.selection.oort import Oort
from gradwave.training.algorithms.federated.selection.simple import best_link
from gradwave.training.tasks import losses
from gradwave.training.tasks.objective import Objective
from support import simulate


def seen(workers, count=None, round=1, deadline_s=None, seed=0):
    """Messages are of 8 bits."""
    return Candidates(workers, count or len(workers), round, 0, deadline_s, 1, 1, np.random.default_rng(seed))


def run(rounds, targets=(4.0, 8.0, 12.0), network=INSTANT, compute_s=0, **algorithm):
    return simulate(
        task=one_weight_task(list(targets)),
        workers={"count": len(targets), "sample_time_s": compute_s},
        algorithm={"kind": "fedavg", "learning_rate": 0.25, **algorithm},
        network=network,
        stop={"rounds": rounds},
    )


def selected(result):
    return result.transfers.query("src == 0").groupby("round").dst.apply(list).tolist()


def test_a_users_selection_sees_past_timings_losses_and_misses():
    class Checking:
        def __init__(self, first):
            self.first = first

        def select(self, seen):
            known = [dataclasses.replace(own, link=None) for own in seen.workers]
            assert (seen.download_bytes, seen.upload_bytes, seen.deadline_s, seen.count) == (4, 4, 10, 3)
            if seen.round == 1:
                assert known == [Candidate(1, 1, 2), Candidate(2, 1, 40), Candidate(3, 1, 6)]
                return np.array(self.first)
            # Worker 1 takes two steps, from the losses 4^2 and 2^2, between two transfers of 32 bits at 16 bit/s.
            times = {"download_s": 2, "upload_s": 2, "duration_s": 6}
            assert known[0] == Candidate(1, 1, 2, None, 1, 0, 1, 10, pytest.approx(math.sqrt(136)), **times)
            assert known[1:] == [Candidate(2, 1, 40, selected=1, missed=1, last_round=1), Candidate(3, 1, 6)]
            return seen.workers[2:]

    options = {"selection": Checking, "selection_options": {"first": [2, 1]}, "deadline_s": 10, "epochs": 2}
    result = run(2, network={"kind": "links", "rate_bps": 16}, compute_s=[1, 20, 3], **options)
    assert selected(result) == [[1, 2], [3]]


def test_the_loss_of_each_sample_is_told_apart_within_a_batch():
    def check(seen):
        assert seen.round == 1 or seen.workers[0].rms_loss == pytest.approx(math.sqrt((1**4 + 3**4) / 2))
        return [1]

    task = {"dataset": (torch.ones(2, 1), torch.tensor([1.0, 3.0])), "model": "linear", "regression": True}
    algorithm = {"kind": "fedavg", "selection": check}
    assert simulate(
        task=task, workers={"count": 1}, algorithm=algorithm, network=INSTANT, stop={"rounds": 2}
    ).run.updates


def test_a_round_with_nobody_is_a_pause():
    assert run(2, selection=lambda seen: [], deadline_s=5).rounds.time_s.tolist() == [0, 1]


def test_best_link_tries_the_unknown_and_then_takes_the_highest_snr():
    links = [Link(snr_db, 1e6, 0) for snr_db in (10, 30, 20)]
    workers = [Candidate(number, 1, 0, link) for number, link in enumerate([*links, None], 1)]
    assert best_link(seen([*workers, Candidate(5, 1, 0, selected=1)], count=3)) == [4, 2, 3]


def test_best_link_settles_on_the_fastest_links():
    network = {"kind": "links", "rate_bps": [10, 40, 20, 30]}
    assert selected(run(4, [1.0] * 4, network, selection="best_link", workers_per_round=2))[2:] == [[2, 4]] * 2


# Transfers take 1, 2, 4 and 1 s, and updates 5, 1, 1 and 20 s. The time of a round with each as the next worker:
#   first:  1 + 5 + 1 = 7,      2 + 1 + 2 = 5,  4 + 1 + 4 = 9,  1 + 20 + 1 = 22    so 2, and Theta = 3
#   second: 2 + 5 + 1 = 8,                      4 + 3 + 4 = 11, 2 + 20 + 1 = 23    so 1, and Theta = 6
#   third:                                      4 + 6 + 4 = 14, 23                 so 3, and Theta = 10
#   fourth:                                                     4 + 20 + 1 = 25
RATES_BPS, UPDATES_S = [8, 4, 2, 8], [5, 1, 1, 20]
KNOWN = [Candidate(k + 1, 1, UPDATES_S[k], Link(None, RATES_BPS[k], 0)) for k in range(4)]


@pytest.mark.parametrize(
    ("deadline_s", "chosen"), [(1, [2]), (8, [2]), (8.1, [2, 1]), (14, [2, 1]), (25, [2, 1, 3]), (25.1, [2, 1, 3, 4])]
)
def test_fedcs_follows_algorithm_3_of_nishio_and_yonetani(deadline_s, chosen):
    assert FedCs()(seen(KNOWN, deadline_s=deadline_s)) == chosen


def test_fedcs_in_a_run_chooses_the_same_and_meets_its_deadline():
    network = {"kind": "links", "rate_bps": [4 * rate for rate in RATES_BPS]}
    result = run(3, [1.0] * 4, network, UPDATES_S, selection="fedcs", deadline_s=13)
    assert selected(result)[1:] == [[1, 2]] * 2 and result.rounds.received.tolist()[1:] == [2, 2]


def test_fedcs_takes_fewer_after_a_round_that_overran_its_estimate():
    select = FedCs()
    assert select(seen(KNOWN, deadline_s=20)) == [2, 1, 3]
    slow = [dataclasses.replace(own, duration_s=21 if own.worker == 3 else 1) for own in KNOWN]
    # Beyond the longest training of 5 s, it took 16 s against 9. With transfers that much longer, two take 9.9 s,
    # and the third would add 10.7 s.
    assert select(seen(slow, deadline_s=20)) == [2, 1]


def test_fedcs_gives_a_chance_to_an_unmeasured_worker_and_to_one_measured_at_its_first_rate():
    links = [Link(40, 8, 0), Link(45, 0.1, 0), None, Link(10, 0.1, 0)]
    workers = [Candidate(number, 1, 0, link) for number, link in enumerate(links, 1)]
    assert FedCs()(seen(workers, deadline_s=10)) == [1, 2, 3]


def explored(worker, samples, rms_loss, duration_s, last_round):
    return Candidate(worker, samples, 1, selected=1, last_round=last_round, rms_loss=rms_loss, duration_s=duration_s)


OORT = [explored(1, 10, 2, 1, 1), explored(2, 40, 1, 4, 4), explored(3, 5, 3, 2, 2), explored(4, 5, 2.9, 1, 3)]


def test_oorts_utility_is_equation_1_of_lai_et_al_scaled_and_with_its_bonus():
    oort, bonus = Oort(OortOptions(step_s=2)), math.sqrt(0.1 * math.log(5))
    scaled = [(value - 0.999 * 14.5) / (40 - 0.999 * 14.5) for value in (20, 40, 15, 14.5)]
    expected = [scaled[0] + bonus, (1 + bonus / 2) / 4, scaled[2] + bonus / 2**0.5, scaled[3] + bonus / 3**0.5]
    assert list(oort.utilities(OORT, seen(OORT, round=5)).values()) == pytest.approx(expected)


def test_oort_takes_a_worker_again_that_missed_a_round():
    absences = [{"worker": k, "from_s": 0.01, "to_s": 1.5} for k in range(1, 8)]
    result = simulate(
        task={"partition": {"dirichlet": 0.3}, "samples": 400},
        workers={"count": 10, "sample_time_s": 4e-3, "absences": absences},
        algorithm={"kind": "fedavg", "selection": "oort", "workers_per_round": 4, "deadline_s": 0.5},
        network={"kind": "links", "rate_bps": 1e7},
        stop={"rounds": 100},
    )
    missed = result.transfers.query("round == 1 and 1 <= dst <= 7").dst
    assert len(missed) == result.rounds.dropouts[0] > 0
    assert result.workers.set_index("worker").updates_used[missed].min() > 0


def test_oort_samples_by_utility_above_the_cutoff_and_explores_by_speed():
    # The utilities are 0.617, 0.300, 0.304 and 0.232. Two are wanted, so the cutoff is 0.95 * 0.304 = 0.289.
    workers, options = [*OORT, Candidate(5, 1, 1), Candidate(6, 1, 3)], OortOptions(step_s=2, exploration=0.35)
    draws = [Oort(options)(seen(workers, count=3, round=5, seed=seed)) for seed in range(1000)]
    first = Counter(chosen[1] for chosen in draws)
    assert first.keys() == {1, 2, 3} and first[1] / 1000 == pytest.approx(0.617 / 1.221, abs=0.05)
    assert sum(chosen[0] == 5 for chosen in draws) / 1000 == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize(("losses", "preferred_s"), [([4, 3, 2, 1], 4), ([1, 2, 3, 4], 2)])
def test_oorts_pacer_allows_longer_rounds_when_utility_falls(losses, preferred_s):
    oort = Oort(OortOptions(window=2))
    for round, loss in enumerate(losses, 2):
        oort(seen([explored(1, 1, loss, 2, round - 1)], round=round))
    assert oort.preferred_s == preferred_s


def test_oort_in_a_run_prefers_a_high_loss_unless_its_worker_is_slow():
    options = {"selection": "oort", "workers_per_round": 1, "selection_options": {"step_s": 1}, "learning_rate": 1e-3}
    assert selected(run(5, [1.0, 5.0, 9.0], compute_s=1, **options))[3:] == [[3], [3]]
    assert selected(run(5, [1.0, 5.0, 9.0], compute_s=[1, 1, 2], **options))[3:] == [[2], [2]]


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        ({"selection": "ort"}, "did you mean 'oort'"),
        ({"selection": "fedcs"}, "set algorithm.deadline_s"),
        ({"selection": "best_link"}, "set algorithm.workers_per_round"),
        ({"selection_options": {"a": 1}}, 'algorithm.selection_options: "uniform" takes none'),
        (
            {"selection": "oort", "workers_per_round": 1, "selection_options": {"penalti": 1}},
            "options.penalti: .*penalty",
        ),
        ({"selection": lambda seen: [0]}, r"algorithm.selection: it returns \[0\]; .* from 1 to 3"),
        ({"selection": lambda seen: [1, 1]}, "each at most once"),
        ({"selection": lambda seen: [True]}, "return a list of workers' numbers"),
        ({"selection": lambda seen: None}, "it returns None"),
        ({"selection": "oort", "kind": "fedbuff"}, "algorithm.selection: not available"),
    ],
)
def test_wrong_settings_are_named(algorithm, message):
    with pytest.raises(InputError, match=message):
        run(1, **algorithm)


@pytest.mark.parametrize(
    ("loss", "width", "targets"),
    [
        (losses.classification_loss, 3, [2, 0, 1]),
        (losses.classification_loss, 3, [2, -100, 1]),
        (losses.classification_loss, 1, [1, 0, 1]),
        (losses.regression_loss, 1, [0.5, -2.0, 1.0]),
    ],
)
def test_each_samples_loss_is_that_of_a_batch_of_one(loss, width, targets):
    outputs, targets = torch.linspace(-2, 3, 3 * width).reshape(3, width) ** 3, torch.tensor(targets)
    alone = [loss(outputs[[at]], targets[[at]]).item() for at in range(3) if targets[at] != -100]
    assert Objective(None, "cpu", loss).each_loss(outputs, targets, 3) == pytest.approx(alone)


def test_round_robin_takes_the_workers_in_turn():
    updates = timed(5, {"selection": "round_robin", "workers_per_round": 2}, 4).transfers.query("purpose == 'update'")
    assert updates.groupby("round").src.agg(sorted).tolist() == [[1, 2], [3, 4], [1, 5], [2, 3]]


def test_proportional_fair_serves_all_about_equally_and_on_their_better_fades():
    def run(selection):
        return simulate(
            task={"train": False},
            workers={"count": 8, "sample_time_s": 0},
            algorithm={"kind": "fedavg", "selection": selection, "workers_per_round": 2},
            messages={"size_bytes": 1000},
            network={"kind": "cellular", "uplink_snr_db": {"from": 0, "to": 20}, "coherence_s": 1e-3},
            stop={"rounds": 400},
        )

    fair, in_turn, best = map(run, ("proportional_fair", "round_robin", "best_link"))
    assert fair.workers.updates_used.between(70, 130).all() and best.workers.updates_used.min() < 10
    assert best.run.time_s < fair.run.time_s < 0.8 * in_turn.run.time_s


@pytest.mark.parametrize("network", [{}, {"rate_bps": [1e6, 2e6, 5e6, 9e6]}])
def test_on_steady_or_unknown_links_proportional_fair_gives_equal_turns(network):
    algorithm = {"kind": "fedavg", "selection": "proportional_fair", "workers_per_round": 1}
    common = {"task": {"train": False}, "workers": {"count": 4}, "stop": {"rounds": 20}}
    assert (
        simulate(algorithm=algorithm, network={"kind": "links", **network}, **common).workers.updates_used.eq(5).all()
    )


@pytest.mark.parametrize("selection", ["best_link", "proportional_fair"])
def test_scheduling_by_channel_passes_over_an_absent_worker(selection):
    algorithm, workers = {"selection": selection, "workers_per_round": 1}, {"absences": [{"worker": 2}]}
    results = timed(2, algorithm, 4, workers, uplink_snr_db=[-10, 20], downlink="instant")
    assert results.workers.updates_used.tolist() == [4, 0]
