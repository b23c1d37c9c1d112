"""The best shards for each learner, once every learner has its task."""

import math

import numpy as np
from numpy.typing import NDArray

from gradwave.training.allocation.problem import ROUNDING, Floats, Ints, Problem, Solution


def split(problem: Problem, serves: Ints) -> Solution | None:
    """The exact optimum for this assignment, or None if it cannot meet the constraints."""
    teams = [np.flatnonzero(serves == task) for task in problem.tasks]
    shards = np.zeros_like(serves)
    for task, team in enumerate(teams):
        counts = _fastest_shards(problem, task, team)
        if counts is None:
            return None
        shards[team] = counts
    fastest = problem.solution(serves, shards)
    if (fastest.finish_s > problem.deadline_s).any():
        return None
    if problem.price @ shards <= problem.budget:
        return fastest

    finish_s = _spend_budget([_frontier(problem, task, team) for task, team in enumerate(teams)], problem.budget)
    if finish_s is None:
        return None
    for task, team in enumerate(teams):
        team = team[np.argsort(problem.price[team], kind="stable")]
        room = problem.capacity(task, team, finish_s[task]) - problem.min_shards
        spare = problem.shards[task] - problem.min_shards * len(team)
        shards[team] = problem.min_shards + fill(room, spare)
    return problem.solution(serves, shards)


def fill(room: Ints, amount: int) -> Ints:
    """Pour an amount into vessels, in order along the last axis.

    >>> fill(np.array([2, 3, 4]), 4).tolist()
    [2, 2, 0]
    """
    return np.clip(amount - (room.cumsum(axis=-1) - room), 0, room)


def least_costs(problem: Problem, task: int, learners: Ints, teams: NDArray[np.bool_], times_s: Floats) -> Floats:
    """The least that each team charges to end the task by each time, [team, time]; infinite if it cannot.

    Args:
        teams: Which of `learners` belong to each team, [team, learner].
    """
    room = problem.capacity(task, learners, times_s) - problem.min_shards
    price = problem.price[learners]
    spare = problem.shards[task] - problem.min_shards * teams.sum(axis=1, keepdims=True)
    left = np.repeat(spare, len(times_s), axis=1)
    cost = np.zeros(left.shape) + problem.min_shards * (teams @ price)[:, None]
    for learner in np.argsort(price):
        taken = np.minimum(left, room[:, learner]) * teams[:, learner, None]
        cost += taken * price[learner]
        left -= taken
    too_slow = teams.astype(float) @ (room.T < 0) > 0
    return np.where((left > 0) | (spare < 0) | too_slow, math.inf, cost)


def _fastest_shards(problem: Problem, task: int, team: Ints) -> Ints | None:
    """Give everyone the least share, then each further shard to whoever would finish it first."""
    spare = problem.shards[task] - problem.min_shards * len(team)
    further_s = problem.delay_table(task, team)[:, problem.min_shards :]
    if not 0 <= spare <= further_s.size:
        return None
    takers = np.argsort(further_s, axis=None, kind="stable")[:spare] // max(further_s.shape[1], 1)
    return problem.min_shards + np.bincount(takers, minlength=len(team))


def _frontier(problem: Problem, task: int, team: Ints) -> tuple[Floats, Floats]:
    """The finishing times at which a team gets cheaper, and its costs there."""
    times_s = problem.levels(task, team)
    costs = least_costs(problem, task, team, np.ones((1, len(team)), dtype=bool), times_s)[0]
    keep = _record_lows(costs)
    return times_s[keep], costs[keep]


def _record_lows(costs: Floats) -> Ints:
    return np.flatnonzero(costs < np.minimum.accumulate(np.r_[math.inf, costs[:-1]]))


def _spend_budget(frontiers: list[tuple[Floats, Floats]], budget: float) -> Floats | None:
    """One time from each frontier, with the least sum that the budget allows: a multiple-choice knapsack."""
    if sum(costs[-1] for _, costs in frontiers) > budget:
        return None
    # Pricing money in seconds bounds the optimum from both sides, which rules out most points.
    slopes = np.concatenate([-np.diff(times_s) / np.diff(costs) for times_s, costs in frontiers])
    rates = np.geomspace(*np.quantile(slopes, [0, 0.99]), 48) if slopes.size else np.zeros(1)
    priced = [times_s + rates[:, None] * costs for times_s, costs in frontiers]
    picked = np.sum([np.array(f)[:, p.argmin(axis=1)] for f, p in zip(frontiers, priced, strict=True)], axis=0)
    upper_s = picked[0, picked[1] <= budget].min(initial=sum(times_s[-1] for times_s, _ in frontiers))
    lower_s = picked[0] + rates * (picked[1] - budget)
    best = lower_s.argmax()
    slack_s = upper_s - lower_s[best] + ROUNDING * (upper_s + rates[best] * budget)

    chosen_s, spent, regret_s = np.zeros((1, 0)), np.zeros(1), np.zeros(1)
    for (times_s, costs), values in zip(frontiers, priced, strict=True):
        loss_s = values[best] - values[best].min()
        points = np.flatnonzero(loss_s <= slack_s)
        old, new = np.nonzero(regret_s[:, None] + loss_s[points] <= slack_s)
        new = points[new]
        order = np.argsort(chosen_s.sum(axis=1)[old] + times_s[new], kind="stable")
        keep = order[_record_lows((spent[old] + costs[new])[order])]
        old, new = old[keep], new[keep]
        chosen_s = np.column_stack([chosen_s[old], times_s[new]])
        spent, regret_s = spent[old] + costs[new], regret_s[old] + loss_s[new]
    return np.asarray(chosen_s[np.argmax(spent <= budget)])
