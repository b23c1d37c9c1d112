"""An app as part of a study, and what can be wrong with one."""

import shutil
import sys
import traceback

import pytest

import gradwave
from flower_support import INSTANT, NEW_CLIENT, main, new_style, old_style, run_app, write_app
from gradwave.experiment.points import read_experiment
from gradwave.harness.support.errors import InputError
from gradwave.runs.simulation import simulate
from gradwave.store import sources
from gradwave.studies.repeat import differences_on_repeating
from support import ROOT, settings_of

flwr = pytest.importorskip("flwr")

BREAKING = """
plain_local = local
def local(weights, context):
    if context.node_config["partition-id"] in {}:
        return 1 / 0
    return plain_local(weights, context)
"""


@pytest.mark.long
def test_a_sweep_resumes_until_the_code_changes_and_repeats_from_its_own_copy(tmp_path):
    app = tmp_path / "app"
    experiment = {"algorithm": write_app(app, "import helper\n" + new_style()), "network": INSTANT}
    experiment["sweep"] = {"algorithm.run_config.rounds": [1, 2]}
    (app / "helper.py").write_text("")
    results = gradwave.run(experiment, app / "results", progress=False)
    assert results.runs.rounds.tolist() == [1, 2] and results.runs["evaluate.eval_acc"].notna().all()

    (app / "output.json").write_text("{}")
    stamps = {part: part.stat().st_mtime_ns for part in results.folder.glob("parts/*")}
    gradwave.run(experiment, app / "results", progress=False)
    assert stamps == {part: part.stat().st_mtime_ns for part in results.folder.glob("parts/*")}

    (app / "helper.py").write_text("raise ValueError")
    with pytest.raises(InputError):
        gradwave.run(experiment, app / "results", progress=False)
    shutil.rmtree(app / "mine")
    assert differences_on_repeating(results, 1, 0) == []


def test_the_files_that_travel_to_a_cluster_are_enough_to_run_the_app(tmp_path):
    settings = settings_of(algorithm=write_app(tmp_path / "app", new_style()), network=INSTANT)
    expected, app = simulate(settings, 0), settings.algorithm.app
    sources.write_copies(sources.read_copies(app), tmp_path / "far")
    shutil.rmtree(tmp_path / "app")
    moved = sources.with_references(settings, lambda app: sources.find_copy(app, tmp_path / "far"))
    assert simulate(moved, 0).weights == expected.weights


def test_an_app_on_the_command_line_is_found_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_app(tmp_path / "app", new_style(), **{"num-server-rounds": 1})
    [point, *_] = read_experiment(ROOT / "examples/flower.toml", ["algorithm.app=app"]).points
    assert point.settings.algorithm.app.path == tmp_path / "app/pyproject.toml"


def test_the_fingerprint_follows_the_apps_code_and_not_its_output(tmp_path):
    algorithm = write_app(tmp_path, "import helper\n" + new_style())

    def after_writing(name):
        (tmp_path / name).write_text("# new")
        return settings_of(algorithm=algorithm).algorithm.app.fingerprint

    assert len({*map(after_writing, ["output.json", "study.toml", "plot.py", "mine/weights.pt"])}) == 1
    assert len({*map(after_writing, ["output.json", "helper.py", "mine/task.py", "mine/options.yaml"])}) == 4


def test_the_default_federation_gives_the_number_of_workers(tmp_path):
    algorithm = write_app(tmp_path, new_style())
    with (tmp_path / "pyproject.toml").open("a") as file:
        file.write('[tool.flwr.federations]\ndefault = "here"\nhere.options.num-supernodes = 4\n')
    assert settings_of(algorithm=algorithm, workers={"sample_time_s": [1, 2, 3, 4]}).workers.count == 4
    assert settings_of(algorithm=algorithm, workers={"count": 10}).workers.count == 10


@pytest.mark.parametrize("style", [new_style, old_style])
def test_one_failing_client_shows_its_traceback_and_the_others_go_on(tmp_path, capsys, style):
    result = run_app(tmp_path, BREAKING.format([1]) + style())
    assert result.rounds.received.tolist() == [2, 2, 2] and "ZeroDivisionError" in result.run.notes
    printed = capsys.readouterr().out
    assert "worker 2 in round 1" in printed and "return 1 / 0" in printed and "clients.py" not in printed


@pytest.mark.parametrize(
    "source",
    [
        BREAKING.format([0, 1, 2]) + new_style(),
        BREAKING.format([0, 1, 2]) + old_style(),
        BREAKING.format([0]) + NEW_CLIENT + main("grid.send_and_receive(to_all(grid)[:1])"),
        NEW_CLIENT + main("grid.send_and_receive(to_all(grid))\nreturn 1 / 0"),
        BREAKING.format([0, 1, 2]) + NEW_CLIENT + main("grid.send_and_receive(to_all(grid, 'evaluate'))"),
        "1 / 0",
    ],
    ids=["all clients", "all old clients", "the only client asked", "server", "no training", "import"],
)
def test_an_app_that_cannot_train_fails_with_its_own_traceback(tmp_path, source):
    with pytest.raises(ZeroDivisionError) as raised:
        run_app(tmp_path, source)
    last = traceback.extract_tb(raised.tb)[-1]
    assert last.filename == str(tmp_path / "mine/app.py") and "1 / 0" in last.line


def test_an_app_whose_clients_all_fail_at_first_goes_on_as_in_flower(tmp_path):
    source = new_style().replace("def train(message, context):", "def train(message, context):\n" + FAILS_AT_FIRST)
    result = run_app(tmp_path, source)
    assert result.rounds.received.tolist() == [0, 3, 3] and "AssertionError" in result.run.notes


def test_a_broken_app_fails_even_if_a_limit_ends_it_after_one_round(tmp_path):
    with pytest.raises(ZeroDivisionError):
        run_app(tmp_path, BREAKING.format([0, 1, 2]) + new_style(), stop={"rounds": 1})


FAILS_AT_FIRST = '    assert message.content["config"]["server-round"] > 1'
THREADED = """
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor() as pool:
        pool.submit(grid.send_and_receive, to_all(grid))
"""


@pytest.mark.parametrize(
    ("source", "table", "message"),
    [
        (new_style("new.FedAvg(min_available_nodes=4)"), {}, "workers.count: the app waits for more than the 3"),
        (old_style("old.FedAvg(min_available_clients=4)"), {}, "workers.count: the app waits"),
        (NEW_CLIENT + main("while len(grid.get_node_ids()) < 4:\n    time.sleep(1)"), {}, "workers.count: the app"),
        (NEW_CLIENT + main(THREADED), {}, "from a thread of its own"),
        (NEW_CLIENT, {}, 'its serverapp = "mine.app:server" is not a ServerApp'),
        (new_style(), {"algorithm": {"run_config": {"round": 1}}}, "run_config.round: .* did you mean 'rounds'"),
        (new_style(), {"algorithm": {"run_config": {"rounds": [1]}}}, "algorithm.run_config: rounds is a list"),
        (new_style(), {"algorithm": {"node_config": {"site": [1]}}}, "node_config.site: 1 values for 3 workers"),
        (new_style(), {"algorithm": {"loss_metric": "mse"}}, 'loss_metric: .* as in "server.mse"'),
        (new_style(), {"task": {"model": "mlp"}}, "task.model: a Flower app brings its own"),
        (new_style(), {"messages": {"codec": "int8"}}, "messages.codec: a Flower app's messages"),
        (new_style(), {"network": {"on_loss": "partial"}}, 'algorithm.kind: "flower"'),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) and "\n" not in value else "",
)
def test_what_cannot_run_is_named(tmp_path, source, table, message):
    with pytest.raises(InputError, match=message):
        run_app(tmp_path, source, **table)


@pytest.mark.parametrize(
    ("project", "message"),
    [
        (None, "is not a Flower app, since there is no pyproject.toml"),
        (b"[project]\nname = 'library'", r"is not a Flower app: .* under \[tool.flwr.app.components\]"),
        (b"[tool.flwr.app.components]\nserverapp = 'a.b:app'\nclientapp = 'a.c:app'", "there is no file .*a/b.py"),
        (b"tool = [", "is not valid TOML"),
        (b"\xff\xfe", "is not valid TOML"),
    ],
)
def test_a_folder_that_is_no_app_is_named(tmp_path, project, message):
    if project:
        (tmp_path / "pyproject.toml").write_bytes(project)
    with pytest.raises(InputError, match=f"algorithm.app: .*{message}"):
        settings_of(algorithm={"kind": "flower", "app": str(tmp_path)})


def test_a_missing_or_unsupported_flwr_is_named_with_the_fix(tmp_path, monkeypatch):
    monkeypatch.setattr(flwr, "__version__", "1.7.0")
    with pytest.raises(InputError, match=r"flwr 1.7.0 is installed; pip install 'flwr==1\.42\.\*'"):
        run_app(tmp_path, new_style())
    monkeypatch.setitem(sys.modules, "flwr", None)
    with pytest.raises(InputError, match=r"cannot be imported .*; pip install 'flwr=="):
        run_app(tmp_path, new_style())
