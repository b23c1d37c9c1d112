"""The same training on an instant network, which the plot sets beside a run's loss by round."""

from collections.abc import Iterator

from gradwave.harness.settings.controller import ControllerSettings
from gradwave.harness.settings.networks.links import LinksSettings
from gradwave.harness.settings.stop import StopSettings
from gradwave.harness.settings.study import Experiment, Point
from gradwave.store import files
from gradwave.store.merge import Run, merge
from gradwave.store.results import Results


def reference_runs(experiment: Experiment, results: Results, count: int) -> dict[int, Point]:
    """A reference run for each of the first points that train. Those that differ only in their network share one.

    It stops after as many rounds as the longest run: a time limit means nothing on a network that takes no time.
    """
    rounds = results.table("runs", ["rounds"])["rounds"].max()
    references = {}
    for index, point in enumerate(experiment.points[:count]):
        settings = point.settings
        if settings.trains and settings.measure.every and settings.algorithm.has_instant_reference and rounds >= 1:
            changes = {
                "network": LinksSettings(),
                "controller": ControllerSettings(),
                "stop": StopSettings(rounds=int(rounds)),
                "workers": settings.workers.model_copy(update={"absences": []}),
                "measure": settings.measure.model_copy(
                    update={"gradient_noise": False, "transfers": False, "workers": False}
                ),
            }
            is_instant = settings.network == LinksSettings() and not settings.workers.absences
            references[index] = point if is_instant else Point(settings.model_copy(update=changes))
    return references


def write_instant_table(references: dict[int, Point], repetition: int, results: Results) -> None:
    def runs() -> Iterator[Run]:
        for index, reference in references.items():
            yield {"point": index, "repetition": repetition}, files.run_name(reference.id, repetition)

    merge(results.folder, runs, {"rounds": results.folder / "instant.parquet"})
