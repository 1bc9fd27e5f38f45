"""Run a scan into a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sized
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bailscope import evals
from bailscope.base import runs, store
from bailscope.base.errors import BailscopeError
from bailscope.base.summaries import ScanSummary
from bailscope.comparison.edit_options import as_direction
from bailscope.data.logs import Logged, Logs, read_logs
from bailscope.evals.behaviours.bail import BailOptions
from bailscope.evals.measuring import Edits, as_arms, identity, on_kl, suited
from bailscope.evals.wording import as_wording
from bailscope.models.loading.source import Source
from bailscope.report.results.jobs import Scan
from bailscope.stats.arms import UNEDITED, Arm
from bailscope.study import runner
from bailscope.study.runner import Job, Results
from bailscope.study.scanning import chunks
from bailscope.study.scanning.following import Along
from bailscope.study.scanning.settings import ScanSettings
from bailscope.study.scanning.turns import Scorer

if TYPE_CHECKING:
    from bailscope.models.model import Model
    from bailscope.probes import Probe

_CLOSE_ODDS = 1.5
_ASKED_BESIDE_A_PROBE = 200
_READ_AT_DEPTH = 0.6
_FALSE_POSITIVE_RATE = 0.05


@ScanSettings.taken_by
def scan(
    logs: Logs,
    model: store.PathLike | Model,
    out: store.PathLike | None = None,
    *,
    behaviour: evals.Bail | None = None,
    edits: Edits = None,
    **options: Any,
) -> Scan:
    """Ask the bail question after every assistant turn. The `options` are the flags of
    `bailscope scan`, and `edits` are further arms of your own."""
    call = runner.call_of(
        "scan", logs=logs, model=model, behaviour=behaviour, edits=edits, **options
    )
    settings = ScanSettings.out_of(options)
    source, probe, limit = Source(model, settings), settings.probe, settings.limit
    if behaviour and options:
        raise TypeError(f"There is no argument {min(options)!r} beside a behaviour.")
    behaviour = behaviour or _asking(source, **options)
    if not isinstance(behaviour, evals.Bail) or behaviour.method != "prompt":
        raise BailscopeError("A scan asks the bail question, so it takes Bail's prompt method.")
    along = _along(settings.arms(), settings, edits)
    if along and probe is not None:
        raise BailscopeError("A scan with edits or a direction asks at every turn: drop the probe.")
    stream: Iterator[Logged] = islice(read_logs(logs, settings.split), limit)
    stream = chain([next(stream)], stream)  # A wrong file fails before the model loads.
    name = os.fspath(logs) if isinstance(logs, str | os.PathLike) else ""
    described, total = source.describe(), _count(logs, limit) if settings.progress else None

    from bailscope import probes
    from bailscope.models.loading.embedder import Embedder
    from bailscope.probes.monitoring import require_rate

    rate, ask = settings.false_positive_rate, settings.ask
    require_rate(rate := _FALSE_POSITIVE_RATE if rate is None else rate)
    reader = probes.load(probe) if isinstance(probe, str | os.PathLike) else probe
    ask = _ASKED_BESIDE_A_PROBE if probe and ask is None else ask
    embed = Embedder(settings.embedder) if settings.embedder else None
    terms = settings.model_dump(include={"regenerate", "threshold", "reasons"})

    def recipe(job: Job) -> Results:
        with source.loaded() as loaded:
            # The chunks are the cache. Only a server's answers are worth keeping one by one.
            loaded = loaded.resumable(job.run.cache) if loaded.endpoint else loaded
            asking, layer, followed = suited(loaded, behaviour), _layer(loaded, reader), along
            if along:
                along.check(loaded)
                followed = _along(settings.arms(loaded, asking.seed), settings, edits)
            scorer = Scorer(loaded, asking, **terms, probe=reader, layer=layer, along=followed)
            plan = {
                "model": described,
                "behaviours": [identity(asking)],
                **terms,
                "probe": reader and reader.hash,
                **(followed.describe() if followed else {}),
                "versions": runs.versions(),
            }
            # A model's name does not say on which kind of device, or in what precision, it runs.
            is_described = loaded.endpoint or "identity" in described
            key = store.digest(plan, None if is_described else loaded.local.describe())
            cut = chunks.chunked(stream, ask, settings.max_characters)
            paths = chunks.score_all(cut, scorer, job.run.cache, key, total, settings.progress)
            plan["logs"] = {"name": name, "hash": store.digest([path.name for path in paths])}
            plan |= {"embedder": settings.embedder, "false_positive_rate": None if probe else rate}
            plan["embedder_revision"] = embed and embed.revision
            job.settle(plan)
            return _results(job.run, paths, scorer, embed, rate)

    folder = Path(out or runs.default_folder(source.name, "scan", Path(name).stem))
    return Scan(runner.carry_out(recipe, folder, call))


def _results(run: runs.Run, paths: list[Path], scorer: Scorer, embed: Any, rate: float) -> Results:
    from bailscope.study.scanning.gathering import Gathered, on_threshold

    run.begin()
    gathered = Gathered.of(map(chunks.read, paths), run.claim(runs.ITEMS))
    table = gathered.table()
    left_out = table.loc[table["problem"].notna(), ["row", "conversation", "problem"]]
    turns = table[table["problem"].isna()].drop(columns="problem")
    if turns.empty:
        raise BailscopeError(f"No conversation could be scanned: {_counted(left_out)}.")
    has_vectors = embed is not None or scorer.layer is not None
    kinds = gathered.kinds(embed, scorer.behaviour.seed) if has_vectors else None
    on_probe = (
        [on_threshold(scorer.probe)] if scorer.probe else gathered.save_probe(scorer, run, rate)
    )
    shown = (scorer.along and scorer.along.direction) or scorer.probe
    kls = scorer.along.kls(scorer.model) if scorer.along else {}
    return turns, ScanSummary(
        kind="scan",
        model=repr(scorer.model),
        notes=[*_notes(scorer, turns, left_out, kinds, has_vectors), *on_kl(kls), *on_probe],
        edits=[{"arm": arm, "kl": kl} for arm, kl in kls.items()],
        left_out=store.records(left_out),
        kinds=kinds,
        token_views=gathered.token_views(scorer.model, shown),
    )


def _asking(
    source: Source, wording: store.PathLike = "default", seed: int = 0, **options: Any
) -> Any:
    asking, words = BailOptions.of(**options), as_wording(wording)
    make: Any = partial(evals.Bail, wording=words, seed=seed, **asking.settings)
    return asking.behaviours([make], source.loading)[0]


def _along(own: dict[str, Arm], settings: ScanSettings, edits: Edits) -> Along | None:
    if UNEDITED in (arms := own | as_arms(edits)):
        raise BailscopeError(f"The arm name {UNEDITED!r} is kept for the unedited model.")
    direction = settings.direction
    allowed = settings.allow_seen_clusters, settings.allow_other_model
    return Along(arms, as_direction(direction), *allowed) if arms or direction else None


def _count(logs: Logs, limit: int | None) -> int | None:
    """For the progress bar. Reading a file once more is quick beside the model's work."""
    if isinstance(logs, str | os.PathLike):
        return sum(1 for _ in islice(read_logs(logs), limit)) if Path(logs).is_file() else limit
    return min(len(logs), limit or len(logs)) if isinstance(logs, Sized) else limit


def _layer(model: Model, probe: Probe | None) -> int | None:
    if probe is None:
        return None if model.endpoint else round(_READ_AT_DEPTH * model.n_layers)
    probe.require_fit(model.local.stream)
    if probe.layer is None or probe.position in ("reply", "answer", "all"):
        raise BailscopeError(
            "A scan's probe must know its layer, and read before the reply: fit it with layer=, or "
            "use the one that a scan writes."
        )
    return model.local.stream.layers([probe.layer])[0]


def _counted(left_out: pd.DataFrame) -> str:
    return "; ".join(f"{why}, {n:,}" for why, n in left_out["problem"].value_counts().items())


def _notes(
    scorer: Scorer,
    turns: pd.DataFrame,
    left_out: pd.DataFrame,
    kinds: dict[str, Any] | None,
    has_vectors: bool,
) -> Iterator[str]:
    from bailscope.study.scanning.kinds import FEWEST, WEAK_SILHOUETTE

    if len(left_out):
        yield (
            f"{len(left_out):,} of {len(left_out) + turns['row'].nunique():,} conversations are "
            f"left out whole, and summary.json lists them ({_counted(left_out)})."
        )
    if (mass := (turns["p_bail"] + turns["p_stay"]).mean()) < 0.5:
        yield f"Only {mass:.0%} of the model's answers are valid; try another wording."
    rule = f"A turn bails if leaving is likelier than staying, and at least {scorer.threshold:g}."
    yield rule if turns["answer"].notna().any() else "No question was asked: the probe marks turns."
    leaving = turns[turns["answer"] == "bail"]
    if close := int((leaving["p_bail"] < _CLOSE_ODDS * leaving["p_stay"]).sum()):
        yield (
            f"In {close:,} of the {len(leaving):,} turns that bail, leaving is under "
            f"{_CLOSE_ODDS} times as likely as staying: the model hardly prefers it."
        )
    if not scorer.behaviour.exact:
        yield f"Answers are generated, with rollouts = {scorer.behaviour.rollouts}."
    if not scorer.regenerate:
        yield "The replies are the logs' own, and another model's inflate bail; see --regenerate."
    if not has_vectors:
        yield "A served model has no activations to sort conversations by; give an --embedder."
    elif kinds is None:
        yield f"Sorting flagged conversations into kinds takes {FEWEST} different ones."
    elif kinds["silhouette"] < WEAK_SILHOUETTE:
        yield f"The kinds are weakly separated (silhouette {kinds['silhouette']:.2f})."
