"""The Gymnasium environment as the allocator of a cellular uplink."""

import numpy as np
import pytest

import gradwave
from support import simulate

gymnasium = pytest.importorskip("gymnasium")

EXPERIMENT = {
    "task": {"train": False},
    "workers": {"count": 4},
    "algorithm": {"kind": "fedavg", "workers_per_round": 3},
    "messages": {"size_bytes": 20_000},
    "network": {"kind": "cellular", "bandwidth_hz": 1e6, "coherence_s": 0.02},
    "stop": {"rounds": 3},
}


def by_bits(observation):
    return np.stack([observation[:, 2] / 160_000, np.full(4, 0.5)], axis=1)


@pytest.mark.filterwarnings("ignore:.*Box (action|observation)")
def test_an_episode_is_the_run_that_its_policy_gives():
    from gymnasium.utils.env_checker import check_env

    with gradwave.make_env(EXPERIMENT, agent="allocation") as env:
        check_env(env, skip_render_check=True)
        (observation, _), steps, over = env.reset(seed=1), [], False
        while not over:
            assert 1 <= observation[:, 1].sum() <= 3 and (observation[observation[:, 1] == 0, 2:] == 0).all()
            observation, reward, _, over, info = env.step(by_bits(observation))
            steps.append((reward, info["radio_energy_j"]))
    network = EXPERIMENT["network"] | {"allocation": gradwave.as_allocation(by_bits)}
    results = simulate(**EXPERIMENT | {"network": network})
    rewards, energies_j = np.array(steps).T
    first_s = results.transfers.query("purpose == 'update'").sent_s.min()
    assert len(steps) > 12 and (rewards < 0).all() and -rewards.sum() == pytest.approx(results.run.time_s - first_s)
    assert energies_j.sum() == pytest.approx(results.workers.radio_energy_j.sum())
    assert energies_j.sum() == pytest.approx(0.5 * 10**-0.7 * results.transfers.query("src > 0").air_s.sum())


def test_an_action_of_zeros_still_gets_the_updates_through():
    network = EXPERIMENT["network"] | {"allocation": gradwave.as_allocation(lambda observation: np.zeros((4, 2)))}
    assert simulate(**EXPERIMENT | {"network": network | {"coherence_s": 1}}).run.updates == 3


def test_only_a_digital_cellular_uplink_has_an_allocation():
    for network in ({"kind": "links"}, {"kind": "cellular", "access": "over_the_air"}):
        with pytest.raises(gradwave.InputError, match=r"network\.allocation: not available with network"):
            gradwave.make_env(EXPERIMENT | {"network": network}, agent="allocation")
