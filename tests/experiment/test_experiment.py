"""Reading an experiment: sweeps, cases, overrides, limits, and files as people really write them."""

import pytest

from gradwave import InputError
from gradwave.experiment.points import preset_names, read_experiment
from study_support import write


def read_text(folder, text, *overrides):
    (folder / "a.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_experiment(folder / "a.toml", overrides)


def test_every_combination_is_run_for_every_case():
    cases = [{"name": "plain"}, {"name": "queue", "controller": {"kind": "queue"}}]
    experiment = read_experiment({"cases": cases, "sweep": {"workers.count": [2, 5], "seed": range(7, 9)}})
    found = [
        (p.columns["case"], p.settings.controller.kind, p.settings.workers.count, p.settings.seed)
        for p in experiment.points
    ]
    kinds = [("plain", "none"), ("queue", "queue")]
    assert found == [(*case, count, seed) for case in kinds for count in (2, 5) for seed in (7, 8)]
    assert len({point.id for point in experiment.points}) == 8


def test_a_points_name_does_not_depend_on_how_it_was_written():
    spellings = [{}, {"workers.count": 1e1}, {"network": {"phy": "lean", "packet_bytes": 1448.0}}, {"sweep.seed": [1]}]
    assert len({read_experiment(table).points[0].id for table in spellings}) == 1


@pytest.mark.parametrize("name", preset_names())
def test_stored_settings_read_back_as_the_same(name, tmp_path):
    for point in read_experiment(name).points[:5]:
        assert read_experiment(write(tmp_path / "a.toml", point.settings.stored())).points[0].id == point.id


@pytest.mark.parametrize(
    "table",
    [
        {"task.partition": {"shards": 3}},
        {"cases": [{"name": "a", "task.partition": {"shards": 3}}]},
        {"cases": [{"name": "a", "task": {"partition": "iid"}}]},
        {"sweep": {"task.partition": ["iid", {"shards": 3}]}},
        {"sweep": {"task.partition.dirichlet": [0.1, 1]}},
    ],
)
def test_set_wins_over_the_file_its_cases_and_its_sweep(table):
    (point,) = read_experiment(table, ["task.partition={dirichlet = 0.5}"]).points
    assert point.settings.task.partition == {"dirichlet": 0.5}


def test_set_reaches_into_a_swept_table_and_can_add_a_sweep():
    table = {"sweep": {"stop": [{"rounds": 3, "time_s": 1}, {"rounds": 3, "time_s": 2}]}}
    points = read_experiment(table, ["stop.rounds=9", 'sweep."seed"=[4, 5]']).points
    found = [(point.settings.stop.rounds, point.settings.stop.time_s, point.settings.seed) for point in points]
    assert found == [(9, 1, 4), (9, 1, 5), (9, 2, 4), (9, 2, 5)]


def test_a_change_of_kind_leaves_the_old_kinds_keys_behind_and_says_so():
    experiment = read_experiment({"network.standard": "802.11a"}, ["network.kind=links"])
    assert experiment.notices == ['network.kind = "links" has no standard: left out of those runs.']


def test_a_files_paths_start_beside_it_and_those_of_set_in_the_working_folder(tmp_path, monkeypatch):
    for folder in ("beside", "working"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "m.py").touch()
    monkeypatch.chdir(tmp_path / "working")
    task = read_text(tmp_path / "beside", 'task.model = "m.py:Net"', "task.loss=m.py:loss").points[0].settings.task
    assert (task.model.path.parent.name, task.loss.path.parent.name) == ("beside", "working")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_do_not_matter(tmp_path, encoding, newline):
    text = f"# été{newline}[workers]{newline}count = 7{newline}"
    assert read_text(tmp_path, text.encode(encoding)).points[0].settings.workers.count == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[network]\nkind = wifi", "line 2.*text needs quotes"),
        ("[network]\nkind = \u201cwifi\u201d", "straight quotes"),
        ("seed\u00a0= 1", "non-breaking space"),
        ('task.dataset = "C:\\Users\\d.csv"', "write a path with /"),
        ("task.train = False", "write true or false"),
        ("algorithm.window_s = 0,07", "with a point"),
        ("algorithm.window_s = .07", "digit on both sides"),
        ("algorithm.window_s = 70 ms", "takes no unit"),
        ("seed: 1", "key = value"),
        ("seed = 1\nseed = 2", "may appear once"),
        ('"workers.count" = 1\n[workers]\ncount = 2', "workers.count: is given twice"),
        ('[sweep]\n"workers.count" = [1]\nworkers.count = [2]', "sweep.workers.count: is given twice"),
        ("# été".encode("cp1252"), "line 1 is not UTF-8"),
        ("count = 3", r"belongs under \[workers\]"),
        ("task.model = 2024-01-02", "task.model: 2024-01-02 is a date"),
        ('task.dataset = ["a.csv", "b.csv"]', "task.dataset: .* is not text"),
        ("sweep.seed = 3", "sweep: seed needs a list"),
        ("sweep.seed = [1, 1.0]", "lists a value twice"),
        ("sweep.repetitions = [1, 2]", "cannot be swept"),
        ("[[cases]]\nseed = 1", "case 1 needs a name"),
        ('[[cases]]\nname = "a"\nseed = -1', r"seed: -1 .* \(in case 'a'\)"),
        ('sweep.seed = [1]\n[[cases]]\nname = "a"\nseed = 2', "seed is also set by case 'a'"),
    ],
)
def test_a_slip_is_named_with_its_fix(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


BEYOND_THE_LIMITS = {
    "limit of 10000": "workers.count = 10_001",
    r"limit of 1e\+11": "messages.size_bytes = 2e11",
    "limit of 100": "network.background_load = 1.5e9",
    r"limit of 2\^63": f"seed = 0x{'f' * 5000}",
    r"repetitions: .* limit of 1e\+06": "repetitions = 1_000_001",
    "1,000,000,000 points": "".join(f"sweep.{key} = {list(range(1, 1001))}\n" for key in ("seed", "a", "b")),
    "2,000,000 runs": "repetitions = 1e6\nsweep.seed = [1, 2]",
    "at most 10,000,000 bytes": "#" * 10_000_001,
    "seed: nested more than 20": f"seed = {'[' * 30}{']' * 30}",
    "toml: nested more than 20": f"seed = {'[' * 100_000}",
    "nested more than 20": f"{'a.' * 1_000_000}a = 1",
    "a: nested more than 20": f"'{'a.' * 45}a' = 1",
}


@pytest.mark.parametrize("message", BEYOND_THE_LIMITS)
def test_what_is_beyond_a_limit_is_refused_with_the_limit(tmp_path, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, BEYOND_THE_LIMITS[message])


def test_an_endless_range_is_refused():
    with pytest.raises(InputError, match="at most 1,000,000 items"):
        read_experiment({"sweep": {"seed": range(10**15)}})


def test_a_sweep_reaches_one_entry_of_a_list_by_its_place():
    flows = [{"src": 0, "dst": dst, "rate_bps": 1e3} for dst in (1, 2)]
    table = {"network": {"flows": flows}, "sweep": {"network.flows.1.rate_bps": [2e3, 3e3]}}
    points = read_experiment(table).points
    assert [[flow.rate_bps for flow in point.settings.network.flows] for point in points] == [[1e3, 2e3], [1e3, 3e3]]
    assert points[1].columns == {"network.flows.1.rate_bps": 3e3}
    with pytest.raises(InputError, match=r"flows\.2: there is no such entry; flows has 2"):
        read_experiment(table, ["network.flows.2.dst=1"])
