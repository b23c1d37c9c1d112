import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize, special
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from gradwave.harness.settings.algorithms.cocoa import CocoaSettings
from gradwave.harness.support.errors import InputError
from gradwave.training.algorithms.cocoa.losses import LOSSES
from gradwave.training.algorithms.cocoa.problem import DualProblem
from gradwave.training.data import Data, Split, load_data
from support import settings_of, shared, simulate

SPAMBASE = {"dataset": "spambase", "samples": 4600, "test_fraction": 0, "bias": False}
DIGITS = {"dataset": "digits", "classes": [3, 8]}
FAST = {"kind": "fading", "engine": "fast"}
VALUE = {
    "ridge": lambda z, y: (z - y) ** 2 / 2,
    "logistic": lambda z, y: np.logaddexp(0, -y * z),
    "hinge": lambda z, y: np.maximum(0, 1 - y * z),
}
CONJUGATE = {
    "ridge": lambda a, y: a**2 / 2 - a * y,
    "logistic": lambda a, y: -special.entr(np.clip(y * a, 0, 1)) - special.entr(np.clip(1 - y * a, 0, 1)),
    "hinge": lambda a, y: -y * a,
}
losses = pytest.mark.parametrize("loss", VALUE)


def cocoa(task=DIGITS, workers=4, network=FAST, stop=None, other=None, **algorithm):
    return simulate(
        task=task,
        workers=workers if isinstance(workers, dict) else {"count": workers},
        network=network,
        stop=stop or {"rule": "gap"},
        algorithm={"kind": "cocoa", **algorithm},
        **other or {},
    )


def random_problem(sizes, features, seed, **settings):
    generator = np.random.default_rng(seed)
    inputs = generator.normal(size=(sum(sizes), features)) * generator.lognormal(size=features)
    inputs[0] = 0
    labels = generator.integers(2, size=len(inputs))
    data = Data(Split(torch.from_numpy(inputs), torch.from_numpy(labels)), None, ("a", "b"))
    shares = np.split(np.arange(len(inputs)), np.cumsum(sizes)[:-1])
    own = CocoaSettings(**{"loss": "ridge", "unit_norm": False} | settings)
    return DualProblem(own, data, shares, torch.device("cpu"), bias=False), inputs, 2.0 * labels - 1, shares


def duals_of(problem):
    """In the order of the examples, where the shares are consecutive."""
    return problem.duals[problem._real.bool()].numpy().copy()


@losses
def test_the_solution_on_spambase_is_scikit_learns(loss):
    shared("data")
    gap, strength = 1e-5 if loss == "hinge" else 1e-10, 0.01
    result = cocoa(SPAMBASE, loss=loss, gap=gap, local_accuracy=0.05)
    inputs, labels = load_data("spambase", samples=4600, test_fraction=0).train.batch(slice(None))
    inputs, signs = inputs.double().numpy(), 2.0 * labels.numpy() - 1
    inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
    exact = {"C": 1 / (strength * 4600), "fit_intercept": False, "tol": 1e-10, "max_iter": 100_000}
    model = {
        "logistic": LogisticRegression(solver="newton-cholesky", **exact),
        "ridge": Ridge(strength * 4600, fit_intercept=False),
        "hinge": LinearSVC(loss="hinge", dual=True, random_state=0, **exact),
    }[loss]
    expected = model.fit(inputs, signs).coef_.ravel()
    least = VALUE[loss](inputs @ expected, signs).mean() + strength * expected @ expected / 2

    assert result.run["stop_reason"] == "gap"
    assert (result.rounds["gap"] >= 0).all()
    assert (result.rounds["loss"] - least <= result.rounds["gap"] + 1e-12).all()
    assert result.run["loss"] == pytest.approx(least, abs=gap)
    assert result.weights["weight"].numpy().ravel() == pytest.approx(expected, abs=1e-2 if loss == "hinge" else 1e-4)


@pytest.mark.parametrize(("workers", "averaging", "adding"), [(1, 1, 1), (4, 10, 1), (10, 25, 2), (20, 51, 2)])
def test_spambase_takes_the_rounds_of_exact_local_solves(workers, averaging, adding):
    shared("data")
    assert cocoa(SPAMBASE, workers).run["rounds"] == pytest.approx(averaging, abs=1)
    assert cocoa(SPAMBASE, workers, aggregation="add").run["rounds"] == pytest.approx(adding, abs=1)


@given(
    loss=st.sampled_from(list(VALUE)),
    aggregation=st.sampled_from(["average", "add"]),
    sizes=st.lists(st.integers(1, 30), min_size=1, max_size=5),
    features=st.integers(1, 12),
    strength=st.sampled_from([1e-6, 1e-2, 10.0]),
    accuracy=st.sampled_from([0.05, 0.9]),
    seed=st.integers(0, 100),
)
def test_the_gap_is_primal_less_dual_and_the_dual_never_falls(
    loss, aggregation, sizes, features, strength, accuracy, seed
):
    settings = {"loss": loss, "aggregation": aggregation, "regularization": strength, "local_accuracy": accuracy}
    problem, inputs, signs, _ = random_problem(sizes, features, seed, **settings)
    weights, last = problem.initial, 0.0
    for _ in range(3):
        weights = weights + problem.aggregation * problem.solve_round(weights).sum(0)
        duals, w = duals_of(problem), weights.numpy().ravel()
        assert w == pytest.approx(inputs.T @ duals / (strength * len(inputs)), abs=1e-7)
        assert loss == "ridge" or (signs * duals).min() >= 0 <= 1 - (signs * duals).max()
        primal = VALUE[loss](inputs @ w, signs).mean() + strength * w @ w / 2
        dual = -CONJUGATE[loss](duals, signs).mean() - strength * w @ w / 2
        assert primal - dual >= -1e-12
        assert problem.gap(weights) == pytest.approx(primal - dual, rel=1e-8, abs=1e-11)
        assert dual >= last - 1e-12
        last = dual


@losses
@given(dual=st.floats(-0.5, 1.5), margin=st.floats(-30, 30), sign=st.sampled_from([-1.0, 1.0]), power=st.floats(-3, 6))
def test_a_step_minimises_its_one_dimensional_problem(loss, dual, margin, sign, power):
    def objective(a):
        return CONJUGATE[loss](a, sign) + margin * a + 10**power * (a - sign * dual) ** 2 / 2

    found = LOSSES[loss].step(*torch.tensor([sign * dual, margin, sign, 10**power], dtype=torch.float64)).item()
    bounds = (-40, 40) if loss == "ridge" else sorted((0, sign))
    best = optimize.minimize_scalar(objective, bounds=bounds, options={"xatol": 1e-12})
    assert bounds[0] <= found <= bounds[1]
    assert objective(found) <= best.fun + 1e-9


@pytest.mark.parametrize("accuracy", [1e-2, 1e-6])
def test_each_worker_reaches_its_local_accuracy(accuracy):
    problem, inputs, signs, shares = random_problem([40, 7, 19], 5, 0, local_accuracy=accuracy, regularization=0.1)
    problem.solve_round(problem.initial)
    for share in shares:
        curvature = np.eye(len(share)) + inputs[share] @ inputs[share].T / (0.1 * len(inputs))
        best = np.linalg.solve(curvature, signs[share])
        miss = best - duals_of(problem)[share] / problem.aggregation
        assert miss @ curvature @ miss <= accuracy * best @ curvature @ best


def test_measured_sigmas_follow_their_definitions():
    problem, inputs, _, shares = random_problem([1, 4, 5, 3], 9, 0)
    assert problem.sigmas.tolist() == pytest.approx([np.linalg.norm(inputs[share], 2) ** 2 for share in shares])
    # The first example is all zeros, and adds to neither side of the ratio.
    apart = linalg.block_diag(*(inputs[share] @ inputs[share].T for share in shares[1:]))
    ratio = linalg.eigh(inputs[1:] @ inputs[1:].T, apart, eigvals_only=True)[-1]
    assert problem.sigma_prime() == pytest.approx(ratio / 4)


@pytest.mark.parametrize(("scale", "ratio"), [("none", 0.92), ("max", 0.28), ("standard", 0.13)])
def test_sigma_max_of_spambase_depends_on_its_scaling(scale, ratio):
    shared("data")
    run = cocoa(SPAMBASE | {"scale": scale}, 10, stop={"rounds": 1}, sigma_max="measured", sigma_prime="measured").run
    assert (run["sigma_max"] / 460, run["sigma_prime"]) == pytest.approx((ratio, 1), abs=0.01)


@pytest.mark.parametrize("engine", ["ns3", "fast"])
def test_each_phase_waits_for_its_slowest_worker(engine):
    result = cocoa(
        {"train": False, "partition": {"sizes": [30, 10]}},
        {"count": 2, "sample_time_s": [1e-7, 1e-6]},
        {"kind": "fading", "engine": engine, "downlink_snr_db": 200, "uplink_snr_db": 200},
        {"rounds": 3},
    )
    assert result.rounds["time_s"].tolist() == pytest.approx([0.042, 0.054, 0.066])
    phases = ["distribution_s", "compute_s", "uplink_s", "multicast_s"]
    assert result.run[phases].tolist() == pytest.approx([0.03, 0.03, 0.003, 0.003])
    assert result.transfers.query("purpose == 'update' and round == 1")["sent_s"].tolist() == [0.04, 0.04]


def test_the_bound_stops_after_the_papers_rounds_and_keeps_its_promise():
    assert cocoa({"train": False, "samples": 4600}, 1, stop={"rule": "bound"}).run["rounds"] == 1166
    run = cocoa(stop={"rule": "bound"}, regularization=0.5, sigma_max="measured").run
    assert (run["stop_reason"], run["rounds"], run["notes"]) == ("bound", run["rounds_bound"], "")
    assert run["gap"] <= 1e-3
    assert "guarantees no gap" in cocoa(stop={"rule": "bound", "rounds": 1}, unit_norm=False).run["notes"]


def test_a_model_is_one_packet_unless_its_size_is_given():
    def packets(result):
        return result.transfers.query("purpose == 'update'")["attempts"].min()

    one = cocoa({}, stop={"rounds": 2})
    assert packets(one) == 1
    assert "messages.size_bytes = 2600" in one.run["notes"]
    assert packets(cocoa({}, stop={"rounds": 2}, other={"messages": {"size_bytes": 2600}})) == 5


@pytest.mark.parametrize(
    ("network", "absences"),
    [
        ({"kind": "fading", "access": "noma"}, []),
        ({"rate_bps": 11e6, "background_load": 0.1}, []),
        ({"engine": "fast", "rate_bps": 11e6, "background_load": 0.5, "downlink": "broadcast"}, []),
        ({"kind": "links", "downlink": "instant"}, [{"worker": 2, "to_s": 3.0}]),
    ],
    ids=["noma", "wifi", "lossy-broadcast", "absence"],
)
def test_the_network_changes_the_time_and_not_the_model(network, absences):
    result, ideal = cocoa(workers={"count": 4, "absences": absences}, network=network), cocoa(network={"kind": "links"})
    assert torch.equal(result.weights["weight"], ideal.weights["weight"])
    assert result.run["time_s"] > ideal.run["time_s"]


def test_a_worker_that_never_returns_stalls_the_run():
    away = {"count": 2, "absences": [{"worker": 2}]}
    for downlink in ("instant", "unicast"):
        assert cocoa(workers=away, network={"kind": "links", "downlink": downlink}).run["stop_reason"] == "stalled"


def test_many_classes_are_each_trained_against_the_rest():
    result = cocoa(
        {"classes": [3, 5, 8], "bias": False}, 2, loss="ridge", gap=1e-9, unit_norm=False, regularization=0.5
    )
    data = load_data("digits", classes=[3, 5, 8])
    inputs, labels = (tensor.numpy() for tensor in data.train.batch(slice(None)))
    model = Ridge(0.5 * len(inputs), fit_intercept=False).fit(inputs.reshape(-1, 64), 2 * np.eye(3)[labels] - 1)
    assert result.weights["weight"].numpy() == pytest.approx(model.coef_, abs=1e-4)
    inputs, labels = (tensor.numpy() for tensor in data.test.batch(slice(None)))
    assert result.run["accuracy"] == pytest.approx(np.mean(model.predict(inputs.reshape(-1, 64)).argmax(1) == labels))


def test_a_users_table_of_large_quantities_gets_ridge_regression(tmp_path):
    generator = np.random.default_rng(0)
    inputs = generator.integers(-9, 10, size=(200, 3)).astype(float)
    prices = inputs @ [3e4, -1e4, 5e3] + generator.integers(1000, size=200) + 0.5
    np.savetxt(tmp_path / "t.csv", np.c_[inputs, prices], delimiter=",", header="a,b,c,price", comments="")
    task = {"dataset": str(tmp_path / "t.csv"), "scale": "none", "test_fraction": 0, "bias": False}
    result = cocoa(task | {"model": "linear"}, regularization=1.0)
    assert result.run["stop_reason"] == "gap"
    expected = Ridge(200, fit_intercept=False).fit(inputs, prices).coef_
    assert result.weights["weight"].numpy().ravel() == pytest.approx(expected, rel=1e-5)
    with pytest.raises(InputError, match=r'algorithm.loss: "logistic" needs classes.*use "ridge"'):
        cocoa(task)


@pytest.mark.parametrize(
    ("changes", "algorithm", "message"),
    [
        ({"task": {"model": "mlp"}}, {}, "task.model: cocoa trains linear models only"),
        ({"stop": {"rule": "bound"}}, {"loss": "hinge"}, 'does not hold with algorithm.loss = "hinge"'),
        ({"stop": {"rule": "bound"}}, {"aggregation": "add"}, "does not hold with algorithm.aggregation"),
        ({"stop": {"rule": "gap"}, "task": {"train": False}}, {}, "needs training"),
        ({"network": {"on_loss": "partial"}}, {}, 'not available with network.on_loss = "partial"'),
        ({}, {"sigma_max": 3, "sigma_ratio": 0.5}, "takes its place"),
        ({}, {"sigma_prime": "measure"}, 'neither a number above 0 nor "measured"'),
    ],
)
def test_what_cocoa_cannot_do_is_refused_by_name(changes, algorithm, message):
    with pytest.raises(InputError, match=message):
        settings_of(algorithm={"kind": "cocoa", **algorithm}, **changes)


def test_a_bound_that_would_run_for_days_is_refused():
    with pytest.raises(InputError, match=r"the bound asks for 2.\d+e\+10 rounds"):
        cocoa({"train": False, "samples": 100}, stop={"rule": "bound"}, regularization=1e-9)
