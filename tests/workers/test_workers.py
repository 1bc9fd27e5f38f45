"""A real Ray of two workers on loopback, against one process."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
import ray
import torch
from helpers import tiny
from helpers.machine import COMMAND
from helpers.tiny import assert_close, vector

import bailscope
from bailscope import BailscopeError, activations, study
from bailscope.cli import main
from bailscope.models.workers import pool, session
from bailscope.steering import Ablate, Add, Hold

pytestmark = pytest.mark.slow

PROMPTS = [f"{number}?" for number in range(140)]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def spread(checkpoint):
    with bailscope.load(checkpoint, workers=2, device="cpu") as model:
        yield model
    assert not ray.is_initialized()
    with pytest.raises(BailscopeError, match="have been ended"):
        model.residuals(["a"])


def both_workers(model):
    """Their process ids, once both have loaded."""
    deadline, seen = time.monotonic() + 120, set()
    while len(seen) < 2:
        assert time.monotonic() < deadline
        seen = set(
            model.host.map(lambda _: model.local.runner.run(lambda _: os.getpid()), range(8))
        )
    return seen


def test_ray_stays_on_loopback_with_no_dashboard(spread):
    assert os.getpid() not in both_workers(spread)
    family = psutil.Process().children(recursive=True)
    sockets = [each for process in family for each in process.net_connections()]
    addresses = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
    assert addresses and all(each.endswith("127.0.0.1") for each in addresses)
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in family)


def test_a_job_waits_for_busy_workers_however_long_they_take(spread, monkeypatch):
    monkeypatch.setattr(pool, "_PATIENCE_SECONDS", 0.02)
    naps = spread.host.map(lambda _: spread.local.runner.run(lambda _: time.sleep(0.3)), range(4))
    assert len(list(naps)) == 4


def test_workers_give_what_one_process_gives(spread, checkpoint, tmp_path):
    alone = bailscope.load(checkpoint, device="cpu")
    edit = Add(vector(), 2, 1, positions="user_end") >> Hold(vector(1))
    assert (repr(spread), spread.fingerprint) == (repr(alone), alone.fingerprint)
    stored = activations.capture(spread, PROMPTS, tmp_path, edit)
    assert_close(stored.tensor(), alone.residuals(PROMPTS, edit))
    for verb in (
        lambda model: model.logprobs(PROMPTS, ["YES", "N"], edit),
        lambda model: model.divergence(PROMPTS, Ablate(vector())),
    ):
        torch.testing.assert_close(verb(spread), verb(alone), atol=1e-4, rtol=1e-4)
    written = [each.generate(PROMPTS, 3, edit, temperature=1.0) for each in (spread, alone)]
    assert written[0] == written[1]


def test_a_workers_error_arrives_as_it_was_raised(spread):
    with pytest.raises(BailscopeError, match=r"^The residual stream overflowed at layer 1"):
        spread.residuals(PROMPTS, Add(vector(), 1e300, 1))
    with pytest.raises(BailscopeError, match="on its workers"):
        _ = spread.module


def test_a_study_survives_a_killed_worker(spread, checkpoint, tmp_path):
    alone = study.run(checkpoint, preset="smoke", out=tmp_path / "alone", device="cpu")
    victim, survivor = both_workers(spread)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(study.run, spread, preset="smoke", out=tmp_path / "spread")
        while len(list(tmp_path.glob("spread/cache/*"))) < 10 and not running.done():
            time.sleep(0.01)
        os.kill(victim, signal.SIGKILL)
        assert not running.done()
        done = running.result()
    pd.testing.assert_frame_equal(done.trials, alone.trials)
    assert done.summary == alone.summary
    now = both_workers(spread)
    assert survivor in now and victim not in now


def test_an_eval_joins_a_cluster_by_its_address(spread, checkpoint, tmp_path):
    arguments = ["eval", "bail", "--model", checkpoint, "--limit", "4", "--max-new-tokens", "4"]
    arguments += ["--device", "cpu"]
    assert main([*arguments, "--out", str(tmp_path / "alone")]) == 0
    address = ray.get_runtime_context().gcs_address
    joined = subprocess.run(
        [*COMMAND, *arguments, "--out", tmp_path / "joined", "--ray", address],
        env=os.environ | session._PRIVATE,
        capture_output=True,
    )
    assert joined.returncode == 0, joined.stderr
    tables = (pd.read_parquet(tmp_path / each / "trials.parquet") for each in ("alone", "joined"))
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("machines", "workers", "device_map", "expected"),
    [
        ([(0, 0), (32, 4), (32, 4)], None, None, (8, 8, 1)),
        ([(8, 0), (32, 4), (32, 4)], None, "auto", (2, 32, 4)),
        ([(32, 8)], 4, "auto", (4, 8, 2)),
        ([(8, 0), (8, 0)], None, None, (2, 8, 0)),
        ([(8, 2)], 3, None, "there are 2 for 3"),
    ],
)
def test_devices_are_shared_evenly(monkeypatch, machines, workers, device_map, expected):
    nodes = [{"Alive": True, "Resources": {"CPU": cpus, "GPU": gpus}} for cpus, gpus in machines]
    monkeypatch.setattr(ray, "nodes", lambda: nodes)
    monkeypatch.setattr(ray, "available_resources", lambda: {"GPU": sum(m[1] for m in machines)})
    if isinstance(expected, str):
        with pytest.raises(BailscopeError, match=expected):
            session.allocate(workers, False, bool(device_map))
    else:
        assert session.allocate(workers, False, bool(device_map)) == session.Allocation(*expected)
