"""The package as others get it: from a wheel, from an sdist and from a git URL."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from support import HAS_NS3, ROOT, importing_from

SOURCE_FILES = (".py", ".cc", ".h", ".toml", ".html", ".css", ".js", ".typed", ".csv")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
LOWEST_EXTRAS = ("cluster", "gymnasium", "tensorboard")
LOWEST_TESTS = (
    *("tests/training/data", "tests/training/test_zoo.py", "tests/training/test_codecs.py", "tests/experiment"),
    *("tests/store/test_results.py", "tests/analysis/test_statistics.py", "tests/analysis/report/test_page.py"),
)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments), "--no-deps"], check=True)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed afresh, so that no leftover of an earlier build gets in."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git, and a git checkout")
    copy = tmp_path_factory.mktemp("repository")
    listed = subprocess.check_output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    for name in map(os.fsdecode, listed.split(b"\0")[:-1]):
        if os.path.lexists(ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        subprocess.run(git + arguments, cwd=copy, check=True, capture_output=True)
    return copy


def files_in(package):
    walked = (os.path.join(folder, name) for folder, _, names in os.walk(package, followlinks=True) for name in names)  # noqa: PTH118
    return {
        os.path.relpath(path, package)
        for path in walked
        if path.endswith(SOURCE_FILES) and "/engine/tests/" not in path
    }


@pytest.mark.timeout(900)
@pytest.mark.parametrize("route", ["git", *(pytest.param(name, marks=pytest.mark.long) for name in ("wheel", "sdist"))])
def test_an_install_outside_the_checkout_is_whole_and_runs_the_demo_on_both_engines(repository, tmp_path, route):
    source = f"git+{repository.as_uri()}"
    if route == "wheel":
        pip("wheel", repository, "--wheel-dir", tmp_path)
        [source] = tmp_path.glob("*.whl")
    if route == "sdist":
        script = "import sys, scikit_build_core.build as backend; backend.build_sdist(sys.argv[1])"
        subprocess.run([sys.executable, "-c", script, tmp_path], cwd=repository, check=True)
        [source] = tmp_path.glob("*.tar.gz")
    site = tmp_path / "site"
    pip("install", source, "--target", site)
    assert files_in(site / "gradwave") == files_in(ROOT / "src/gradwave")

    # A user's own module of this name must shadow nothing.
    (tmp_path / "training.py").write_text("raise SystemExit('shadowed')")
    environment = os.environ | importing_from(site)

    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert python("-c", "import gradwave._engine as own; print(own.__file__)").startswith(str(site))
    demo = ("-m", "gradwave", "run", "demo", "--no-plot", "--json", "--set", "repetitions=1", "--set", "stop.rounds=2")
    for engine in ("fast", "ns3") if HAS_NS3 else ("fast",):
        assert json.loads(python(*demo, "--set", f"network.engine={engine}"))[0]["updates"] == 2
    assert (site / "bin/gradwave").exists()


@pytest.mark.long
def test_the_lowest_versions_that_are_declared_work(repository, tmp_path):
    """Flower's extra is left out, since flwr itself asks for later versions of some libraries."""
    declared = [*PROJECT["dependencies"], *(name for extra in LOWEST_EXTRAS for name in EXTRAS[extra])]
    lowest = [name.replace(">=", "==", 1) for name in declared]
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    python = tmp_path / "bin/python"
    tools = ["hypothesis", "psutil", "pytest", "pytest-timeout"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *lowest, *tools, "--editable", repository], check=True)
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTEST_ADDOPTS")}
    for command in (["gradwave", "--help"], ["gradwave", "run", "--help"], ["pytest", "-q", *LOWEST_TESTS]):
        subprocess.run([python, "-m", *command], cwd=repository, env=environment, check=True)
