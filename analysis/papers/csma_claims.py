"""The CSMA/CA paper's claims. Its text gives no values, so each is an ordering, tested on paired runs."""

import itertools
import math

import pandas as pd

from gradwave.analysis.papers.csma_tables import COUNT, LOAD, REGIMES, WINDOW, Contender, case_name
from gradwave.analysis.statistics import Claim, Estimate, mean_interval, paired_difference
from gradwave.harness.stored import Stored


def _positive(claim: str, measured: Estimate) -> Claim:
    """A difference of exactly zero is no improvement."""
    return Claim.judge(claim, measured, at_least=math.ulp(0))


def figure_2(results: Stored) -> list[Claim]:
    last = results.table("rounds", round=results.settings[0]["stop"]["rounds"])
    last["share"] = last["received"] / last[COUNT]
    dense, sparse, quiet = {COUNT: 10, LOAD: 0.2}, {COUNT: 5, LOAD: 0.2}, {COUNT: 10, LOAD: 0.02}
    return [
        _positive(
            "Figure 2: ten workers end with longer queues than five, at load 0.2 (packets more)",
            paired_difference(last, "queue_packets", dense, sparse),
        ),
        _positive(
            "Figure 2: ten workers end with longer queues at load 0.2 than at 0.02 (packets more)",
            paired_difference(last, "queue_packets", dense, quiet),
        ),
        _positive(
            "Figure 2: ten workers end with fewer fresh gradients than five, at load 0.2 (gradients fewer)",
            paired_difference(last, "received", sparse, dense),
        ),
        Claim.judge(
            "Figure 2: 70 ms is enough for most gradients of five workers at load 0.2 (share fresh at the end)",
            mean_interval(last.loc[(last[COUNT] == 5) & (last[LOAD] == 0.2), "share"]),
            at_least=0.5,
        ),
    ]


def figure_3(costs: pd.DataFrame, stops: pd.DataFrame) -> list[Claim]:
    def saving(runs: pd.DataFrame, column: str, regime: str, own: Contender, rival: Contender) -> Estimate:
        return paired_difference(runs, column, {"case": case_name(regime, rival)}, {"case": case_name(regime, own)})

    names = {Contender.CONSTANT: "constant p = 0.2", Contender.BEST_CONSTANT: "the best constant p"}
    claims = [
        _positive(
            f"Figure 3, {regime}: the {own} costs less than {names.get(rival, rival)} (s saved)",
            saving(costs, "cost_s", regime, own, rival),
        )
        for regime in REGIMES
        for own in (Contender.CONTROLLED, Contender.TUNED)
        for rival in (Contender.CONSTANT, Contender.BEST_CONSTANT, Contender.DCF)
    ]
    claims += [
        _positive(
            f"Figure 3, {regime}: under the cost-based stop, the paper's controller costs less than constant p = 0.2 "
            "(s saved)",
            saving(stops, "uplink_s", regime, Contender.CONTROLLED, Contender.CONSTANT),
        )
        for regime in REGIMES
    ]
    by_case = costs.pivot(index="repetition", columns="case", values="cost_s")
    light, heavy = (
        1 - by_case[case_name(regime, Contender.CONTROLLED)] / by_case[case_name(regime, Contender.CONSTANT)]
        for regime in REGIMES
    )
    claim = "Figure 3: the paper's controller gains more in light traffic than in heavy (difference in share saved)"
    return [*claims, _positive(claim, mean_interval(light - heavy))]


def figure_4(means: pd.DataFrame) -> list[Claim]:
    short, long = {WINDOW: means[WINDOW].min()}, {WINDOW: means[WINDOW].max()}
    lead = f"Figure 4: a window of {1000 * long[WINDOW]:g} ms, against {1000 * short[WINDOW]:g} ms,"
    return [
        _positive(f"{lead} has less gradient noise (less by)", paired_difference(means, "gradient_noise", short, long)),
        _positive(f"{lead} receives more gradients (more by)", paired_difference(means, "received", long, short)),
        _positive(f"{lead} has a higher latency (s more)", paired_difference(means, "latency_s", long, short)),
        _positive(f"{lead} has shorter queues (packets fewer)", paired_difference(means, "queue_packets", short, long)),
    ]


def abstract(by_load: pd.DataFrame, by_size: pd.DataFrame) -> list[Claim]:
    lead = "Abstract: on a latency budget, the loss rises with each step in"
    return [
        _positive(f"{lead} background load (least rise)", _least_rise(by_load, LOAD)),
        _positive(f"{lead} dimension (least rise)", _least_rise(by_size, "dimension")),
    ]


def _least_rise(runs: pd.DataFrame, key: str) -> Estimate:
    """The least rise of the loss between neighbouring values. Its interval holds if those of all steps do."""
    steps = list(itertools.pairwise(sorted(runs[key].unique())))
    rises = pd.DataFrame(
        [paired_difference(runs, "loss", {key: high}, {key: low}, comparisons=len(steps)) for low, high in steps]
    ).min(skipna=False)
    return Estimate(rises["value"], rises["low"], rises["high"], int(rises["n"]))
