"""Draws an example study's figure from its stored tables, and prints the numbers behind it.

python examples/draw.py results/stragglers stragglers.png
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import gradwave


def bars(axes, table, column, by, label):
    """Means by case, with the standard deviation over repetitions."""
    groups = table.groupby(by, sort=False)[column]
    means, deviations = groups.mean(), groups.std().fillna(0)
    print(means.round(3).rename(label).to_frame().T.to_string(), end="\n\n")
    if len(by) > 1:
        means, deviations = means.unstack(sort=False), deviations.unstack(sort=False)
    means.plot.bar(ax=axes, yerr=deviations, rot=0, xlabel="", title=label)


def curves(axes, results, column):
    """Means by case, against time."""
    for case, rounds in results.rounds.groupby("case", sort=False):
        times_s = np.linspace(0, rounds.time_s.max(), 200)
        runs = [np.interp(times_s, run.time_s, run[column], left=np.nan) for _, run in rounds.groupby("repetition")]
        axes.plot(times_s, np.mean(runs, axis=0), label=case)


def stragglers(results, left, right):
    curves(left, results, "loss")
    left.set(xlabel="Simulated time (s)", title="Training loss", ylim=0)
    left.legend()
    print(results.runs.groupby("case", sort=False)[["rounds", "loss", "accuracy"]].mean().round(3), end="\n\n")
    workers = results.workers.assign(place=np.where(results.workers.worker > 7, "far", "near"))
    bars(right, workers, "updates_used", ["case", "place"], "Updates used per worker")


def selection(results, left, right):
    curves(left, results, "accuracy")
    left.set(xlabel="Simulated time (s)", title="Test accuracy", ylim=(0, 1))
    left.legend()
    reached_s = results.rounds.query("accuracy >= 0.8").groupby(["case", "repetition"], sort=False).time_s.min()
    print(reached_s.groupby("case", sort=False).agg(["count", "mean", "std"]).round(2), "to 80%", end="\n\n")
    print(results.runs.groupby("case", sort=False)[["rounds", "accuracy"]].mean().round(3), end="\n\n")
    workers = results.workers.assign(place=np.where(results.workers.worker > 12, "far", "near"))
    print(workers.groupby(["case", "place"], sort=False).updates_used.mean().round(1).unstack(), end="\n\n")
    by_run = workers.groupby(["case", "repetition"], sort=False)
    groups = workers.groupby(["case", "repetition", "place"], sort=False).accuracy.mean().unstack(sort=False)
    groups = groups.assign(worst=by_run.accuracy.min()).stack().rename("accuracy").reset_index()
    bars(right, groups, "accuracy", ["case", "place"], "Accuracy on a worker's own data")
    right.set(ylim=(0, 1.25), yticks=np.linspace(0, 1, 6))
    right.legend(ncols=3, loc="upper center")


def schedulers(results, left, right):
    curves(left, results, "accuracy")
    left.set(xlabel="Simulated time (s)", title="Test accuracy", ylim=(0, 1))
    left.legend()
    print(results.runs.groupby("case", sort=False)[["rounds", "accuracy"]].agg(["mean", "std"]).round(3), end="\n\n")
    workers = results.workers.assign(heard=results.workers.updates_used > 0)
    heard = workers.groupby(["case", "repetition"], sort=False).heard.sum().reset_index()
    bars(right, heard, "heard", ["case"], "Workers that entered the model")


def over_the_air(results, left, right):
    runs = results.runs.assign(round_ms=1000 * results.runs.time_s / results.runs.rounds)
    for axes, column, title in ((left, "round_ms", "Milliseconds per round"), (right, "loss", "Final training loss")):
        groups = runs.groupby(["workers.count", "case"])[column]
        means = groups.mean().unstack()
        print(means.round(3), end="\n\n")
        means.plot(ax=axes, yerr=groups.std().fillna(0).unstack(), marker="o", logx=True, title=title, xlabel="Workers")
        axes.set_xticks(means.index, means.index)
        axes.margins(x=0.08)
        axes.legend()
    left.set(yscale="log")
    right.set(ylim=(0, 1.2 * runs.loss.max()))
    print(results.rounds.groupby("workers.count")[["receive_snr_db", "aggregation_error"]].median().round(3))


def wifi6_cnn(results, left, right):
    for case, rounds in results.rounds.groupby("case", sort=False):
        left.plot(rounds.time_s, rounds.accuracy, marker=".", label=case)
    left.set(xlabel="Simulated time (s)", title="Test accuracy", xlim=0)
    left.legend()
    runs = results.runs.assign(case=results.runs.case.str.replace(", ", "\n"))
    print(results.runs[["case", "time_s", "accuracy"]].round(3).to_string(index=False), end="\n\n")
    bars(right, runs.assign(round_s=runs.time_s / runs.rounds), "round_s", ["case"], "Seconds per round")


def lora(results, left, right):
    for case, rounds in results.rounds.groupby("case", sort=False):
        left.plot(rounds.time_s, rounds.perplexity, marker="o", label=case)
    left.set(xlabel="Simulated time (s)", xscale="log", title="Test perplexity")
    left.legend()
    print(results.rounds[["case", "round", "time_s", "perplexity"]].round(2).to_string(index=False), end="\n\n")
    print(results.transfers.groupby("case", sort=False).size_bytes.max(), end="\n\n")
    bars(right, results.rounds, "latency_s", ["case"], "Seconds per round")
    right.bar_label(right.containers[-1], fmt="%.3g", label_type="edge")
    right.margins(y=0.12)


def codecs(results, left, right):
    runs = results.runs.rename(columns={"messages.model_codec": "model's codec"})
    print(runs.groupby(["case", "model's codec"], sort=False).rounds.mean().unstack(), end="\n\n")
    bars(left, runs, "time_s", ["case", "model's codec"], "Seconds to 90% accuracy")
    bars(right, runs, "energy_j", ["case", "model's codec"], "Joules, all workers")
    for axes in (left, right):
        axes.margins(y=0.35)
        axes.legend(title="The model's codec", ncols=2, loc="upper center")


def serverless(results, left, right):
    runs = results.runs.assign(cell=np.where(results.runs["network.access_point"], "access point", "ad hoc"))
    print(runs.groupby(["case", "cell"], sort=False).rounds.mean().unstack(), end="\n\n")
    bars(left, runs, "time_s", ["case", "cell"], "Seconds to 90% accuracy")
    bars(right, runs, "energy_j", ["case", "cell"], "Joules, all workers")


def controllers(results, left, right):
    runs = results.runs.assign(lost=100 * (1 - results.runs.background_bps / results.runs.background_offered_bps))
    received = results.rounds.groupby(["case", "repetition"], sort=False).received.sum().reset_index()
    print(runs.groupby("case", sort=False)[["loss"]].mean().round(3), end="\n\n")
    bars(left, received, "received", ["case"], "Gradients received")
    bars(right, runs, "lost", ["case"], "Background not delivered (%)")


def hidden_terminals(results, left, right):
    updates = results.transfers.query("purpose == 'update' and outcome == 'delivered'")
    runs = results.runs.assign(round_s=results.runs.time_s / results.runs.rounds)
    updates = updates.assign(attempts=updates.attempts / np.ceil(updates.size_bytes / 1448))
    attempts = updates.groupby(["case", "network.rts_cts", "repetition"], sort=False).attempts.mean().reset_index()
    bars(left, runs, "round_s", ["case", "network.rts_cts"], "Seconds per round")
    bars(right, attempts, "attempts", ["case", "network.rts_cts"], "Attempts per packet")


def office(results, left, right):
    call = results.flows.query("kind == 'flow'")
    call = call.assign(delay_ms=1000 * call.delay_s, way=np.where(call.src == 0, "down", "up"))
    uplinks = results.links.query("dst == 0 and src <= 6")
    print(uplinks.groupby(["case", "src"], sort=False).rate_bps.mean().unstack().div(1e6).round(), end="\n\n")
    bars(
        left,
        results.runs.assign(round_s=results.runs.time_s / results.runs.rounds),
        "round_s",
        ["case"],
        "Seconds per round",
    )
    bars(right, call, "delay_ms", ["case", "way"], "Delay of the call (ms)")


if __name__ == "__main__":
    folder, image = sys.argv[1:]
    results = gradwave.load(folder)
    figure, panels = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
    drawings = (stragglers, selection, wifi6_cnn, lora, codecs, serverless, controllers, hidden_terminals, office)
    studies = {draw.__name__: draw for draw in (*drawings, schedulers, over_the_air)}
    studies[results.name](results, *panels)
    figure.savefig(image)
