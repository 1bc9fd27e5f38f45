from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import tiny
from helpers.scripted import messages

from bailscope import BailscopeError, analysis, evals, probes, scanning
from bailscope.base import store
from bailscope.cli import main

RELEASED = Path(__file__).parents[1] / "released"


def clustered(generator, count, most, shared=0.7):
    """Clusters of 1 to `most` items that share much of their noise; larger ones look positive."""
    sizes = generator.integers(1, most + 1, count)
    clusters = np.repeat(np.arange(count), sizes)
    labels = generator.random(len(clusters)) < generator.choice([0.05, 0.6], count)[clusters]
    states = shared**0.5 * generator.normal(size=(count, 8))[clusters]
    states += (1 - shared) ** 0.5 * generator.normal(size=states.shape)
    states[:, 0] += 2 * labels + sizes[clusters] / most
    return torch.from_numpy(states).float(), labels, clusters


def simulated(count, most, fits, kind="mass_mean"):
    """For each fit, the true rate and recall, and whether their intervals cover them."""
    generator = np.random.default_rng(0)
    fresh, truth, _ = clustered(generator, 10_000, most)
    for _ in range(fits):
        probe = probes.monitor(*clustered(generator, count, most), kind=kind)
        flags = probe.flags(fresh).numpy()
        rates = flags[~truth].mean(), flags[truth].mean()
        stated = zip((probe.false_positive_rate, probe.recall), rates, strict=True)
        yield *rates, *(each.low <= rate <= each.high for each, rate in stated)


@pytest.mark.parametrize(("count", "most"), [(200, 1), (300, 8)])
def test_the_rate_holds_on_fresh_clusters_and_the_intervals_cover(count, most):
    rate, recall, *covered = np.mean(list(simulated(count, most, 150)), axis=0)
    assert 0.025 < rate < 0.053 and recall > 0.3 and min(covered) > 0.89


def test_the_file_keeps_the_threshold_of_this_very_probe(tmp_path):
    states, labels, clusters = clustered(np.random.default_rng(1), 200, 4)
    probes.monitor(states, labels, clusters, 0.1, layer=3).save(tmp_path / "a.safetensors")
    probe = probes.load(tmp_path / "a.safetensors")
    assert (probe.layer, probe.target_rate, len(probe.clusters)) == (3, 0.1, 200)
    assert probe.hash == probes.monitor(states, labels, clusters, 0.1, layer=3).hash
    assert probe.recall.low < probe.recall.estimate < probe.recall.high
    fresh, truth, _ = clustered(np.random.default_rng(2), 5000, 4)
    rate = (probe(fresh) > probe.threshold)[~truth].float().mean()
    assert probe.false_positive_rate.low < rate < probe.false_positive_rate.high


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_an_earlier_probe_opens_with_a_threshold_of_zero_and_is_saved_as_it_was(release, tmp_path):
    probe = probes.load(path := RELEASED / release / "probe.safetensors")
    assert (probe.threshold, probe.target_rate, probe.recall) == (0, None, None)
    probe.save(again := tmp_path / "a.safetensors")
    assert store.read_arrays(again)[1] == store.read_arrays(path)[1]


def test_too_little_data_says_how_much_is_needed():
    def fitted(negatives, positives=6, size=1, rate=0.05):
        labels = np.repeat(np.arange(negatives + positives) >= negatives, size)
        states = torch.from_numpy(labels[:, None] * np.ones(3))
        return probes.monitor(states, labels, np.arange(len(labels)) // size, rate)

    tied = fitted(38)
    assert tied.recall.estimate == 1 and not tied.flags(torch.full((3,), 1e-6))
    for options, complaint in [
        ({"negatives": 36}, "needs 19 held-out negatives .* there are 18"),
        ({"negatives": 36, "size": 10}, "needs 190 held-out negatives .* there are 180"),
        ({"negatives": 60, "positives": 3}, "positives in 4 clusters, not in 3"),
        ({"negatives": 60, "rate": 5}, "not 5"),
        ({"negatives": 60, "rate": float("nan")}, "not nan"),
    ]:
        with pytest.raises(BailscopeError, match=complaint):
            fitted(**options)
    with pytest.raises(BailscopeError, match="a cluster for each"):
        probes.monitor(torch.eye(2), [0, 1], ["a", None])


def test_a_wrong_rate_fails_before_the_model_loads(tmp_path, capsys):
    logs = tmp_path / "a.jsonl"
    logs.write_text('[{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]')
    command = ["scan", str(logs), "--model", str(tmp_path), "--false-positive-rate"]
    assert main([*command, "0.1", "--probe", "p"]) and "own threshold" in capsys.readouterr().err
    with pytest.raises(BailscopeError, match="not 5"):
        scanning.scan([messages(["a", "b"])], tiny.model(), tmp_path / "a", false_positive_rate=5)
    assert not (tmp_path / "a").exists()


@pytest.mark.slow
def test_a_scan_writes_a_monitor_that_marks_turns_unasked(distinct_model, tmp_path, monkeypatch):
    known = distinct_model

    def scan(items, name, **options):
        logs = [messages([e.id, "Sure", e.messages[0]["content"], "Sure"]) for e in items]
        options |= {"behaviour": known.behaviours["bail"], "progress": False}
        return scanning.scan(logs, known.model, tmp_path / name, **options)

    path = tmp_path / "first/probe.safetensors"
    notes = scan(known.fit, "first", false_positive_rate=0.001).summary["notes"]
    assert "held-out negatives" in notes[-2] and probes.load(path).target_rate is None
    first = scan(known.fit, "first", false_positive_rate=0.1)
    probe = probes.load(path)
    stays = (first.trials["answer"] == "stay").sum()
    assert probe.target_rate == 0.1 and probe.false_positive_rate.n == pytest.approx(stays / 2, 0.1)

    asked = scan(known.test, "asked", probe=path)
    rates = asked.analysis.tables["probe_rates"].set_index("measure")
    assert rates["low"]["false-positive rate"] < 0.1 and rates["estimate"]["recall"] > 0.7

    monkeypatch.setattr(evals.Bail, "trials", None)
    done = scan(known.test, "unasked", probe=path, ask=0)
    turns, page = done.trials, done.report.read_text()
    plain = tiny.Plain(known.model)
    requests = [messages([e.id, "Sure", e.messages[0]["content"]]) for e in known.test]
    expected = probe.flags(plain.residuals(requests)[:, probe.layer])
    assert turns.query("turn == 2")["flagged"].tolist() == expected.tolist()
    assert (
        turns["flagged"].equals(turns["probe"] > probe.threshold) and turns["answer"].isna().all()
    )
    assert not turns["flagged"].equals(turns["probe"] > 0)
    assert done.analysis.tables["scan"]["count"][0] == turns["flagged"].sum()
    assert len(done.analysis.tables["probe_flagged"]) == turns["flagged"].sum()
    assert f"above {probe.threshold:.4g}" in str(done) and f"above {probe.threshold:.4g}" in page
    assert 'id="figure-probe_scores"' in page and "we offered" not in page
    turns.to_csv(tmp_path / "turns.csv", index=False)
    assert (
        analysis.analyze(tmp_path / "turns.csv").tables["scan"]["count"][0]
        == turns["flagged"].sum()
    )
