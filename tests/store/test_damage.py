"""Full disks, read-only folders and damaged files: the right result or a clear error, and no finished run lost."""

import ctypes
import os
import pickle
import resource
import shutil
import subprocess
import sys

import pytest
import torch

import gradwave
from gradwave import InputError
from study_support import TABLES, assert_same_tables, parts, started, traffic, training, write
from support import needs_ns3

_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE = 24, 1


@pytest.fixture(scope="module")
def whole():
    return gradwave.run(training(repetitions=2))


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole.folder, tmp_path / "copy")


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def heed_permissions():
    """Root would write to any folder."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE) == 0


def failing_run(*arguments, **options):
    with started("run", *arguments, "--no-plot", **options) as study:
        said = study.communicate()[1]
    assert said.startswith("error: "), said
    assert said.count("\n") == 1, said
    return study.returncode, said


@pytest.mark.parametrize(
    ("pattern", "remade"), [("gradwave.json", 0), ("rounds.parquet", 0), ("parts/*-1.zip", 1), ("weights/*-1.*", 1)]
)
@pytest.mark.parametrize("damage", [truncate, os.remove])
def test_the_same_command_mends_a_damaged_file_and_keeps_the_rest(whole, copy, pattern, remade, damage):
    before = parts(copy)
    damage(next(copy.glob(pattern)))
    mended = gradwave.run(training(repetitions=2), copy)
    assert_same_tables(mended, whole)
    assert all(values.equal(mended.weights(1)[name]) for name, values in whole.weights(1).items())
    assert len(parts(copy).items() - before.items()) == remade


@pytest.mark.parametrize("pattern", ["gradwave.json", "runs.parquet", "weights/*-0.*"])
def test_reading_a_truncated_file_names_it(copy, pattern):
    truncate(path := next(copy.glob(pattern)))
    with pytest.raises(InputError, match=f"{path.name}: .*damaged"):
        gradwave.load(copy).weights(0)


def test_a_changed_byte_in_a_tables_values_is_noticed(copy):
    path = copy / "rounds.parquet"
    content = bytearray(path.read_bytes())
    content[content.index(gradwave.load(copy).rounds["loss"].to_numpy()[2:3].tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        gradwave.load(copy).table("rounds")


@pytest.mark.parametrize("text", ["[]", "{}", '{"format_version": 1}', '{"format_version": "x"}', "\0\0"])
def test_a_manifest_of_another_shape_is_damaged(copy, text):
    (copy / "gradwave.json").write_text(text)
    with pytest.raises(InputError, match="damaged"):
        gradwave.load(copy)


def test_a_newer_format_is_neither_read_nor_overwritten(copy):
    (copy / "gradwave.json").write_text('{"format_version": 99}')
    for attempt in (gradwave.load, lambda folder: gradwave.run(training(), folder)):
        with pytest.raises(InputError, match="format 99, by a newer gradwave"):
            attempt(copy)


def test_loading_never_unpickles(copy, tmp_path):
    class Marks:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    torch.save(Marks(), next(copy.glob("weights/*-0.*")))
    for name in TABLES[1:]:
        (copy / f"{name}.parquet").write_bytes(pickle.dumps(Marks()))
    results = gradwave.load(copy)
    for read in (lambda: results.weights(0), *(lambda name=name: results.table(name) for name in TABLES[1:])):
        with pytest.raises(InputError, match="damaged"):
            read()
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.long
def test_a_write_that_fails_part_way_keeps_the_finished_runs(tmp_path):
    """The limit on a file's size lets every run be stored, but not the merged tables."""
    file, out = write(tmp_path / "a.toml", traffic(repetitions=20, stop={"rounds": 200})), tmp_path / "out"
    expected = gradwave.run(file)
    size = max(path.stat().st_size for path in expected.folder.glob("parts/*")) + 1000
    status, said = failing_run(
        file, "--out", out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    )
    assert status == 1
    assert "Finished runs are kept; make room" in said
    before = parts(out)
    assert_same_tables(gradwave.run(file, out), expected)
    assert parts(out) == before


def test_a_full_disk_keeps_the_finished_runs(tmp_path):
    disk, file = tmp_path / "disk", write(tmp_path / "a.toml", traffic(repetitions=20))
    disk.mkdir()
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=64k tmpfs disk"
    if not shutil.which("unshare") or subprocess.run([*mounted, mount], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("needs to mount a small file system, in a namespace of its own")
    script = f'{mount}; "$0" -m gradwave run a.toml --out disk/out; status=$?; cp -r disk/out roomy; exit $status'
    ended = subprocess.run([*mounted, script, sys.executable], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 1
    assert ended.stderr.endswith(
        "No space left on device. Finished runs are kept; make room, then give the same command again.\n"
    )
    kept = parts(tmp_path / "roomy")
    assert 0 < len(kept) < 40
    assert_same_tables(gradwave.run(file, tmp_path / "roomy"), gradwave.run(file))
    assert kept.items() < parts(tmp_path / "roomy").items()


def test_a_read_only_output_folder_is_named_with_the_fix(tmp_path):
    file, locked = write(tmp_path / "a.toml", traffic()), tmp_path / "locked"
    locked.mkdir(mode=0o555)
    status, said = failing_run(file, "--out", locked, preexec_fn=heed_permissions)
    assert (status, said) == (2, f"error: --out: cannot write to {locked} (Permission denied); name another folder\n")


@needs_ns3
def test_a_read_only_cache_folder_is_named_with_the_fix(tmp_path):
    file, locked = write(tmp_path / "a.toml", traffic(network={"engine": "ns3"})), tmp_path / "locked"
    locked.mkdir(mode=0o555)
    cached = os.environ | {"GRADWAVE_CACHE_DIR": str(locked)}
    status, said = failing_run(file, "--out", tmp_path / "out", preexec_fn=heed_permissions, env=cached)
    assert status == 1
    assert "set GRADWAVE_CACHE_DIR to a folder that you can write to" in said
