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
    token_views: NotRequired[Records]


class Evidence(TypedDict):
    name: str
    statement: str
    reasons: list[str]
    would_change: list[str]
    own: Records
    shares: Records
    advice: NotRequired[dict[str, Any]]


class StudySummary(_Common):
    kind: Literal["study"]
    model_name: str
    n_layers: int
    verdict: str
    evidence: Evidence
    paths: NotRequired[Records]
    depth: NotRequired[Records]
    screen: NotRequired[dict[str, Any]]
    second_wording: NotRequired[dict[str, Any]]
    effects: Records
    refusal_proxy: dict[str, Any]
    directions: Records
    dose: float
    counterbalance: Records
    counts: Records
    selection: Records
    probes: Records
    probe_transfer: Records
    cosines: Records
    angles: Records


Summary = (
    EvalSummary
    | RankingSummary
    | ScanSummary
    | StudySummary
    | SweepSummary
    | CheckpointsSummary
    | DisagreementsSummary
)


def flaw_in(summary: object) -> str | None:
    try:
        TypeAdapter(Annotated[Summary, Field(discriminator="kind")]).validate_python(summary)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'][1:])) or 'kind'}: {first['msg']}"
    return None
