"""The server and each client have their own variables, files and clock, as on separate machines."""

import os
import textwrap
from pathlib import Path

import pytest

import gradwave
from flower_support import INSTANT, main, run_app, write_app
from gradwave.harness.support.errors import InputError

pytest.importorskip("flwr")

ORDERS = [{"kind": "links", "latency_s": latency_s} for latency_s in ([1, 2, 3], [3, 2, 1])]


def app(top, body, server=""):
    """In each of two rounds, each client answers with what `body` returns. The server writes the answers down."""
    body = textwrap.indent(textwrap.dedent(body), "    ")
    client = """
client = ClientApp()

@client.train()
def train(message, context):
    answer = repr(work(context.node_config["partition-id"]))
    return Message(RecordDict({"answer": ConfigRecord({"text": answer})}), reply_to=message)
"""
    loop = """
got = [grid.send_and_receive(to_all(grid)) for _ in range(2)]
with open("answers", "w") as file:
    file.write("[" + ", ".join(one.content["answer"]["text"] for replies in got for one in replies) + "]")
"""
    top = f"import functools, os, random, torch\nfrom pathlib import Path\n{textwrap.dedent(top)}"
    return f"{top}\ndef work(k):\n{body}\n{client}" + main(loop + textwrap.dedent(server))


def answers(folder, *parts, **table):
    return eval(run_app(folder, app(*parts), **table).files.output["server/answers"])


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("n = 0", "global n\nn += 1\nreturn n"),
        ("seen = {}", "seen[len(seen)] = k\nreturn len(seen)"),
        ("seen = {'all': []}", "seen['all'].append(k)\nreturn len(seen['all'])"),
        ("class Count:\n    n = 0", "Count.n += 1\nreturn Count.n"),
        ("def add(seen=[]):\n    seen.append(0)\n    return len(seen)", "return add()"),
        ("import itertools\nnumbers = itertools.count(1)", "return next(numbers)"),
        ("sums = np.zeros(5)", "sums[3] += 1\nreturn int(sums.sum())"),
        ("w = torch.nn.Parameter(torch.zeros(2))", "w.data[0] += 1\nreturn int(w.sum())"),
        ("rng = np.random.default_rng(0)", "return int(rng.random() == np.random.default_rng(0).random())"),
        (
            "torch.manual_seed(5)",
            "return int(torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(5)))",
        ),
        ("", "os.environ['SEEN'] = os.environ.get('SEEN', '') + 'x'\nreturn len(os.environ['SEEN'])"),
        ("", "size = torch.ones(1).element_size()\ntorch.set_default_dtype(torch.float64)\nreturn size // 4"),
        ("@functools.cache\ndef data():\n    return np.zeros(9)", "data()[0] += 1\nreturn int(data().sum())"),
    ],
)
def test_every_call_finds_the_globals_as_a_new_process_would(tmp_path, top, body):
    assert answers(tmp_path, top, body) == [1] * 6 and "SEEN" not in os.environ


def test_the_server_and_the_clients_do_not_see_each_others_globals(tmp_path):
    source = "seen = []\n" + app("", "seen.append(k)\nreturn seen", "assert seen == ['server']")
    source = source.replace("    got = [", "    seen.append('server')\n    got = [")
    assert eval(run_app(tmp_path, source).files.output["server/answers"]) == [[0], [1], [2]] * 2


CACHES = {
    "global": "data = None\ndef load(k):\n    global data\n    if data is None:\n        data = {}\n    return data",
    "dict": "table = dict()\ndef load(k):\n    if 'a' not in table:\n        table['a'] = {}\n    return table['a']",
    "functools": "@functools.cache\ndef cached():\n    return {}\ndef load(k):\n    return cached()",
    "import": "data = {}\ndef load(k):\n    return data",
}


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("draw", ["torch.rand(3)", "np.random.default_rng().random(3)"])
def test_what_is_drawn_into_a_cache_does_not_depend_on_who_is_reached_first(tmp_path, cache, draw):
    top = CACHES[cache].format(draw)
    first, second = (answers(tmp_path, top, "return load(k).tolist(), random.random()", network=one) for one in ORDERS)
    assert first == second and len({tuple(data) for data, _ in first}) == 6


@pytest.mark.parametrize(
    ("top", "body"),
    [
        (CACHES["global"].format("np.full(3, k)"), "return int(load(k)[0])"),
        (CACHES["functools"].format("np.full(3, own)"), "global own\nown = k\nreturn int(load(k)[0])"),
        ("own = [0]\n" + CACHES["dict"].format("np.full(3, own[0])"), "own[0] = k\nreturn int(load(k)[0])"),
        (CACHES["functools"].format("np.load('k.npy')"), "np.save('k.npy', [k])\nreturn int(load(k)[0])"),
    ],
    ids=["argument", "global", "list", "file"],
)
def test_a_cache_of_a_clients_own_data_is_its_own(tmp_path, top, body):
    assert answers(tmp_path, top, body) == [0, 1, 2] * 2


@pytest.mark.parametrize("cache", CACHES)
def test_data_that_is_the_same_for_all_is_loaded_once_and_costs_nobody_time(tmp_path, capsys, cache):
    top = CACHES[cache].format("print('loading') or torch.ones(99, 4) * 2")
    result = run_app(tmp_path, app(top, "torch.nn.Linear(4, 1)(load(k))"))
    assert capsys.readouterr().out.count("loading") == (2 if cache == "import" else 1)  # The server imports too.
    assert result.workers.compute_s.nunique() == 1


def test_a_change_too_small_for_the_quick_look_is_refused_at_the_end(tmp_path):
    with pytest.raises(InputError, match="let it change a copy"):
        answers(tmp_path, "large = np.zeros(100_000)", "large[1] += 1")


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("home/notes.txt", "home/model.pt", "home/data/deep/rows.csv", "shared.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mine")
    monkeypatch.chdir(tmp_path / "home")
    return tmp_path / "home"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


APPEND = "with open({0}, 'a') as file:\n    file.write(str(k))\nreturn open({0}).read()"


@pytest.mark.parametrize(
    ("path", "stored"),
    [
        ("'notes.txt'", "notes.txt"),
        ("'data/deep/../deep/rows.csv'", "data/deep/rows.csv"),
        ("'../shared.txt'", "parent/shared.txt"),
        ("Path('data/deep/rows.csv').resolve()", "data/deep/rows.csv"),
        ("Path(__file__).resolve().parents[2] / 'shared.txt'", "parent/shared.txt"),
    ],
)
def test_a_client_changes_its_own_copy_of_the_users_file(home, path, stored):
    source = app("", APPEND.format(path), f"assert open({path}).read() == 'mine'")
    write_app(home.parent / "app", source)
    before = contents(home.parent)
    output = run_app(home.parent / "app", source).files.output
    assert eval(output.pop("server/answers")) == ["mine0", "mine1", "mine2", "mine00", "mine11", "mine22"]
    assert output == {f"worker-{k + 1}/{stored}": f"mine{k}{k}".encode() for k in range(3)}
    assert contents(home.parent) == before


@pytest.mark.parametrize(
    ("change", "stored"),
    [
        ("torch.save(torch.ones(1), 'model.pt')", ["model.pt"]),
        ("from safetensors.torch import save_file; save_file({}, 'data/deep/rows.csv')", ["data/deep/rows.csv"]),
        ("import shutil; shutil.rmtree('data'); os.mkdir('data'); open('data/new', 'w').close()", ["data/new"]),
        ("os.remove('notes.txt')", []),
        ("os.rename('data', 'old'); Path('old/deep/rows.csv').write_text('new')", ["old/deep/rows.csv"]),
        ("os.replace('notes.txt', 'model.pt')", ["model.pt"]),
        ("os.chdir('data'); Path('new').touch(); os.chdir('..')", ["data/new"]),
        ("os.system('echo 1 > new')", ["new"]),
        ("import sqlite3; sqlite3.connect('data/db').execute('create table t (a)')", ["data/db"]),
    ],
)
def test_whatever_one_client_does_to_files_nobody_else_notices(home, change, stored):
    look = "sorted((str(path), path.read_bytes()) for path in Path().rglob('*') if path.is_file())"
    body = f"if k == 1 and time.monotonic() < 5:\n    {change}\nreturn {look}"
    before = contents(home)
    output = run_app(home.parent / "app", app("", body), network=ORDERS[0]).files.output
    seen, users = eval(output.pop("server/answers")), ["data/deep/rows.csv", "model.pt", "notes.txt"]
    assert seen[0] == seen[2] == seen[3] == seen[5] == [(name, b"mine") for name in users] != seen[1] == seen[4]
    assert list(output) == [f"worker-2/{name}" for name in stored] and contents(home) == before


def test_each_run_of_a_study_starts_without_files_and_keeps_its_own(home):
    body = "os.makedirs('state', exist_ok=True)\n" + APPEND.format("'state/visits'")
    body = body.replace("return", "assert len(list(Path().rglob('visits'))) == 1\nreturn")
    algorithm = write_app(home / "app", app("", body))
    experiment = {"algorithm": algorithm, "network": INSTANT, "workers.count": 2, "repetitions": 2}
    results = gradwave.run(experiment, "results", progress=False)
    for repetition in range(2):
        assert (results.files(repetition=repetition) / "worker-2/state/visits").read_text() == "11"
    assert not Path("state").exists()


CLOCKS = [
    "time.time()",
    "time.time_ns() / 1e9",
    "time.perf_counter() + EPOCH",
    "time.monotonic_ns() / 1e9 + EPOCH",
    "default_timer() + EPOCH",
    "datetime.now().timestamp()",
    "now().timestamp()",
    "time.mktime(time.localtime())",
]


def test_every_clock_shows_simulated_time_on_the_server_and_on_a_client(tmp_path):
    top = f"""
        from datetime import datetime
        from timeit import default_timer
        from flwr.common import now
        EPOCH = 1_767_225_600
        def read():
            assert isinstance(datetime.now(), datetime) and type(datetime(2000, 1, 1)) is type(now())
            return [round(seconds - EPOCH, 3) for seconds in ({", ".join(CLOCKS)})]
    """
    body = "began = read()\ntorch.nn.Linear(1, 1)(torch.ones(8, 1))\ntime.sleep(3)\nreturn began + read()"
    table = {"network": {"kind": "links", "latency_s": 1}, "workers": {"count": 1, "sample_time_s": 0.25}}
    got = answers(tmp_path, top, body, "assert set(read()) == {14}, read()", **table)
    assert got == [[1] * 8 + [6] * 8, [8] * 8 + [13] * 8]


def test_a_client_may_divide_by_its_time_or_spin_until_the_clock_has_moved(tmp_path):
    body = "began = time.time()\n1 / (time.time() - began)\nwhile time.time() < began + 2:\n    pass"
    assert run_app(tmp_path, app("", body)).run.time_s == pytest.approx(4, abs=0.01)
