"""What the tests of studies share. Their runs carry traffic alone where they can, which needs no torch."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import tomli_w

import gradwave
from support import plainly

TABLES = ("runs", "rounds", "transfers", "workers")

_GATE = '''
import os, pathlib, time

class Gate:
    """Counts the runs. While the file `hold` exists, the third and later ones leave their process id and wait."""

    def __init__(self, folder):
        self.folder = pathlib.Path(folder)

    def update(self, seen):
        if (seen.worker, seen.round) == (1, 1):
            with open(self.folder / "begun", "a") as begun:
                begun.write("x")
            while (self.folder / "hold").exists() and len((self.folder / "begun").read_text()) >= 3:
                (self.folder / f"held-{os.getpid()}").touch()
                time.sleep(0.02)
        return 0.1
'''


def traffic(loads=(0.2, 0.6), repetitions=2, **changes):
    """A small study in which every run differs from the others."""
    table = {
        "repetitions": repetitions,
        "workers": {"count": 3},
        "algorithm": {"kind": "none"},
        "network": {"engine": "fast", "background_pattern": "poisson"},
        "stop": {"rounds": 10},
        "sweep": {"network.background_load": list(loads)},
        **changes,
    }
    return plainly(table)


def training(**changes):
    table = {
        "task": {"classes": [3, 8]},
        "workers": {"count": 3},
        "network": {"engine": "fast", "rate_bps": 11e6, "background_load": 0.3},
        "stop": {"rounds": 4},
        **changes,
    }
    return plainly(table)


def controller(folder, body):
    """The `[controller]` of a user's file whose `update` has these lines."""
    lines = "".join(f"        {line}\n" for line in body.splitlines())
    (folder / "mine.py").write_text(f"import os\nclass Mine:\n    def update(self, seen):\n{lines}")
    return {"kind": f"{folder}/mine.py:Mine"}


class Gate:
    """A study of six runs, which a test can hold in the middle of the third."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "gate.py").write_text(_GATE)
        own = {"kind": f"{folder}/gate.py:Gate", "options": {"folder": str(folder)}}
        self.experiment = traffic(repetitions=3, controller=own)
        self.file = write(folder / "gated.toml", self.experiment)
        (folder / "hold").touch()

    def held(self, count=1):
        """Wait for that many runs to be held, and give their processes."""
        wait_until(lambda: len(list(self.folder.glob("held-*"))) >= count)
        return [psutil.Process(int(path.name.removeprefix("held-"))) for path in self.folder.glob("held-*")]

    def open(self):
        (self.folder / "hold").unlink()

    @property
    def runs_begun(self):
        return len((self.folder / "begun").read_text())


_COUNTED = """
import os, pathlib, signal, torch

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(64, 10)

    def forward(self, images):
        steps, last = pathlib.Path(FOLDER, "steps"), pathlib.Path(FOLDER, "last")
        if self.training:
            with steps.open("a") as file:
                file.write("x")
            if last.exists() and steps.stat().st_size >= int(last.read_text()):
                last.unlink()
                os.kill(os.getppid(), signal.SIGKILL)
                os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(images.flatten(1))
"""


class Counted:
    """FedAvg on three lossless networks. A round is three steps, which are counted in whatever process they run."""

    def __init__(self, folder):
        self._folder = folder
        (folder / "counted.py").write_text(_COUNTED.replace("FOLDER", repr(str(folder))))
        self.experiment = {
            "task": {"model": f"{folder}/counted.py:Net"},
            "workers": {"count": 3, "sample_time_s": 1e-4},
            "algorithm": {"kind": "fedavg", "batch_size": 1000, "server_optimizer": "adam"},
            "network": {"kind": "links"},
            "stop": {"rounds": 10},
            "sweep": {"network.rate_bps": [1e5, 1e6, 1e7]},
        }

    def take_steps(self):
        """Their number since the last call."""
        steps = len((self._folder / "steps").read_text())
        (self._folder / "steps").write_text("")
        return steps

    def kill_command_at(self, step):
        (self._folder / "last").write_text(str(step))


def write(path, experiment):
    path.write_text(tomli_w.dumps(experiment), encoding="utf-8")
    return path


@contextlib.contextmanager
def started(*arguments, module="gradwave", **options):
    """The command in the background, in a process group of its own, as at a terminal."""
    # Tests that a shell started in the background would pass on its deafness to Ctrl-C.
    listen = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "preexec_fn": listen, **options}
    call = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(call, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, limit_s=180):
    deadline = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_same_tables(first, second):
    first, second = (gradwave.load(one) if isinstance(one, Path) else one for one in (first, second))
    for name in TABLES:
        pd.testing.assert_frame_equal(first.table(name), second.table(name), check_exact=True)


def parts(folder):
    """When each finished run was written."""
    return {path.name: os.stat(path).st_mtime_ns for path in folder.glob("parts/*.zip")}  # noqa: PTH116
