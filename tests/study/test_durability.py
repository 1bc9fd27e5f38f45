"""Whatever stops a run, the same command ends with the results of an unbroken one."""

import errno
import multiprocessing
import os
import random
import resource
import time

import pandas as pd
import pytest
from helpers import tiny

from bailscope import study
from bailscope.base import store
from bailscope.cli import main

pytestmark = pytest.mark.slow

# Children fork from a server that has done the imports, so a kill lands in the work.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["bailscope.study.procedure", "bailscope.models.loading.opening", "helpers.tiny"]
)


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    name = tiny.save(tmp_path_factory.mktemp("model"))
    return lambda out: ["study", "--model", name, "--preset", "smoke", "--out", str(out)]


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main(command(folder)) == 0
    return study.Study(folder)


def assert_finishes_as(unbroken, command, folder):
    assert main(command(folder)) == 0
    resumed = study.Study(folder)
    assert resumed.summary == unbroken.summary
    pd.testing.assert_frame_equal(resumed.trials, unbroken.trials, check_exact=True)
    assert files(folder) == files(unbroken.folder)


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


def cached(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("cache/*.safetensors")}


def die_while_writing(arguments, writes):
    def flush(descriptor):
        nonlocal writes
        if not (writes := writes - 1):
            os.ftruncate(descriptor, 9)
            os.kill(os.getpid(), 9)

    os.fsync = flush
    main(arguments)


@pytest.mark.fault("kill")
def test_kills_at_random_moments_lose_no_finished_work(unbroken, command, tmp_path):
    chance, kept, total = random.Random(0), {}, len(cached(unbroken.folder))
    for moment in sorted(chance.sample(range(total - 10), 3)):
        child = PROCESSES.Process(target=main, args=[command(tmp_path)])
        child.start()
        while child.is_alive() and len(cached(tmp_path)) < moment:
            time.sleep(0.005)
        time.sleep(chance.uniform(0, 0.03))
        child.kill()
        child.join()
        assert child.exitcode == -9
        assert kept.items() <= (kept := cached(tmp_path)).items()
    child = PROCESSES.Process(target=die_while_writing, args=[command(tmp_path), 4])
    child.start()
    child.join()
    assert child.exitcode == -9 and list(tmp_path.rglob(f"*{store.SCRATCH}"))
    assert_finishes_as(unbroken, command, tmp_path)
    assert kept and kept.items() <= cached(tmp_path).items()


def test_a_full_disk_is_named_and_leaves_nothing_half_written(
    unbroken, command, tmp_path, monkeypatch, capsys
):
    def fill_at(name):
        def flush(descriptor):
            if any(tmp_path.rglob(f".{name}*{store.SCRATCH}")):
                os.ftruncate(descriptor, 9)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", flush)

    for name in ("plan.json", "*.safetensors", "summary.json"):
        fill_at(name)
        assert main(command(tmp_path)) == 1
        assert capsys.readouterr().err.endswith("No space left on device\n")
        assert not list(tmp_path.rglob(name))
    monkeypatch.undo()
    assert_finishes_as(unbroken, command, tmp_path)


def limited(arguments):
    resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))
    raise SystemExit(main(arguments))


def test_a_write_that_the_system_cuts_short_and_damaged_cache_files(unbroken, command, tmp_path):
    child = PROCESSES.Process(target=limited, args=[command(tmp_path)])
    child.start()
    child.join()
    assert child.exitcode == 1
    assert_finishes_as(unbroken, command, tmp_path)
    damage = [lambda data: data[:-5], lambda data: b"", lambda data: data[:-4] + b"\x7f" * 4]
    for index, path in enumerate(sorted(cached(tmp_path))):
        path.write_bytes(damage[index % 3](path.read_bytes()))
    (tmp_path / "summary.json").unlink()
    assert_finishes_as(unbroken, command, tmp_path)


def test_a_plan_records_what_would_be_needed_to_repeat_it(unbroken):
    plan = store.read_json(unbroken.folder / "plan.json")
    assert {"python", "bailscope", "torch", "transformers", "nnsight"} < plan["versions"].keys()
    assert plan["model"]["revision"] and plan["seed"] == 0
    assert plan["wording"]["bail"] and unbroken.trials["wording"].nunique() == 1
