"""What each kind of run keeps in its summary.json. docs/files.md describes the tables."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

Records = list[dict[str, Any]]


class _Common(TypedDict):
    model: str
    notes: list[str]


class EvalSummary(_Common):
    kind: Literal["eval"]
    effects: Records


class RankingSummary(_Common):
    kind: Literal["methods"]
    effects: Records
    ranking: Records


class SweepSummary(_Common):
    kind: Literal["sweep"]
    effects: Records


class CheckpointsSummary(_Common):
    kind: Literal["checkpoints"]
    checkpoints: Records
    changes: Records
    cosines: Records
    directions: Records
    effects: Records


class DisagreementsSummary(_Common):
    kind: Literal["disagreements"]
    prompts: Records
    rewrites: Records
    finds: Records


class ScanSummary(_Common):
    kind: Literal["scan"]
    left_out: Records
    kinds: dict[str, Any] | None
    token_views: Records
    edits: Records


class DirectionsSummary(_Common):
    kind: Literal["directions"]
    directions: Records
    probes: Records
    transfer: Records
    cosines: Records


class PatchingSummary(_Common):
    kind: Literal["patching"]
    effects: Records
    agreement: Records


class StudySummary(_Common):
    """A study of format version 1 has the `method` `removal`, and keeps its own further keys."""

    withdrawn: NotRequired[dict[str, str]]
    kind: Literal["study"]
    method: Literal["interchange", "removal"]
    model_name: str
    n_layers: int
    verdict: str
    evidence: dict[str, Any]
    paths: Records
    wordings: Records
    decision: Records
    judged: Records
    depth: Records
    place: Records
    rank: Records
    effects: Records
    directions: Records
    probes: Records
    cosines: Records


Summary = (
    EvalSummary
    | RankingSummary
    | ScanSummary
    | StudySummary
    | SweepSummary
    | CheckpointsSummary
    | DisagreementsSummary
    | DirectionsSummary
    | PatchingSummary
)


def flaw_in(summary: object) -> str | None:
    try:
        TypeAdapter(Annotated[Summary, Field(discriminator="kind")]).validate_python(summary)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'][1:])) or 'kind'}: {first['msg']}"
    return None
