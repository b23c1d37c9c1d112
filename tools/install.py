"""Makes a virtual environment, and installs this checkout into it with the tested versions. The Makefile runs it.

pip alone gives the same result, but compiles the parts of cppyy one after another, one of them twice, before it
installs anything else. Here they and the engine are compiled once, while the other packages are installed.
"""

import argparse
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HAS_CPPYY = sys.platform == "linux" and platform.machine() == "x86_64" and sys.version_info < (3, 14)
"""As pyproject.toml says."""
PROGRESS_INTERVAL_S = 20
IN_PLACE = (
    "--no-build-isolation",
    "--config-settings=wheel.cmake=false",
    "--config-settings=editable.mode=inplace",
    "--editable",
)
"""The environment only points to the checkout, where `make engine` keeps the engine."""


def missing_tools() -> list[str]:
    """What this Python and this machine lack, each with the package that brings it."""
    python, missing = f"python3.{sys.version_info.minor}", []
    if not importlib.util.find_spec("ensurepip"):
        missing.append(f"Python's venv module (Debian, Ubuntu: apt install {python}-venv)")
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        missing.append(f"Python.h (Debian, Ubuntu: apt install {python}-dev; Fedora: dnf install python3-devel)")
    if not shutil.which(shlex.split(os.environ.get("CXX") or "c++")[0]):
        missing.append("a C++ compiler (apt install g++, dnf install gcc-c++, or on macOS xcode-select --install)")
    return missing


class Installer:
    def __init__(self, venv: Path) -> None:
        self._python = venv.absolute() / "bin" / "python"
        self._started_s = time.monotonic()

    def say(self, text: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self._started_s), 60)
        print(f"[{minutes}:{seconds:02}] {text}", flush=True)

    def install(self, *arguments: str | Path) -> list[str | Path]:
        # Python compiles the modules that are used when it first imports them, and most of them never are.
        return self.pip("install", *([] if sys.dont_write_bytecode else ["--no-compile"]), *arguments)

    def pip(self, *arguments: str | Path) -> list[str | Path]:
        return [self._python, "-m", "pip", *arguments, "--quiet", "--constraint", ROOT / "constraints.txt"]

    def run(self, steps: dict[str, list[str | Path]]) -> None:
        """Run commands side by side, and say every so often which are still at work."""
        self.say(f"Now {' and '.join(steps)}.")
        # Without debugging symbols, cppyy compiles sooner.
        flags = dict.fromkeys(("CFLAGS", "CXXFLAGS"), f"{sysconfig.get_config_var('CFLAGS')} -g0")
        environment = flags | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"} | dict(os.environ)
        with ThreadPoolExecutor() as pool:
            jobs = {pool.submit(subprocess.call, command, env=environment): step for step, command in steps.items()}
            while busy := wait(jobs, PROGRESS_INTERVAL_S).not_done:
                self.say(f"Still {' and '.join(step for job, step in jobs.items() if job in busy)}.")
        if failed := [step for job, step in jobs.items() if job.result()]:
            sys.exit(f"It failed while {' and '.join(failed)}; see above, and docs/start/installing.md.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", type=Path)
    parser.add_argument("extras", nargs="*")
    parser.add_argument("--torch-index", help="where torch comes from, if not from pip's usual index")
    options = parser.parse_args()
    if missing := missing_tools():
        sys.exit("\n  ".join(["Before gradwave can be installed, this machine needs:", *missing]))
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    project = declared["project"]
    needed = [name for name in project["dependencies"] if not name.startswith(("ns3", "cppyy"))]
    needed += [name for extra in options.extras for name in project["optional-dependencies"][extra]]

    installer = Installer(options.venv)
    if not (options.venv / "bin" / "pip").exists():
        print(f"Installing gradwave into {options.venv}. This happens once, and takes a few minutes.")
        if sys.platform == "linux" and not options.torch_index:
            print("torch brings some 3 GB of CUDA libraries; docs/start/installing.md says how to do without them.")
        installer.run({"making the environment": [sys.executable, "-m", "venv", options.venv]})
    if options.torch_index:
        installer.run({"installing torch": installer.install("--no-deps", "--index-url", options.torch_index, "torch")})
    compiles_cppyy = HAS_CPPYY and not any(options.venv.glob("lib/*/site-packages/cppyy"))
    tools = [*declared["build-system"]["requires"], "cmake", "ninja"]
    tools += ["cppyy-cling", "setuptools>=77"] if compiles_cppyy else []
    installer.run({"installing the build tools": installer.install(*tools)})
    shutil.rmtree(ROOT / "build/engine", ignore_errors=True)  # It may be of another Python or another nanobind.
    with tempfile.TemporaryDirectory() as wheels:
        steps = {"installing the libraries": installer.install(*needed)}
        steps["compiling the engine"] = [
            "make",
            "--silent",
            "--directory",
            ROOT,
            f"VENV={options.venv.absolute()}",
            "engine",
        ]
        if compiles_cppyy:
            build = ("wheel", "--no-deps", "--no-build-isolation", "--use-pep517", "--wheel-dir", wheels)
            steps["compiling cppyy"] = installer.pip(*build, "CPyCppyy", "cppyy-backend", "cppyy")
        installer.run(steps)
        target = f"{ROOT}[{','.join(options.extras)}]" if options.extras else ROOT
        installer.run({"installing gradwave": installer.install(*Path(wheels).iterdir(), *IN_PLACE, target)})
    installer.say("Installed.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command goes on from here.")
