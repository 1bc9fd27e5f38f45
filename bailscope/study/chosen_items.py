"""Which items a job fits, selects and tests on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.data.items import Item, builtin_conversations
from bailscope.data.splits import Splits, builtin_splits, having, kind, polite, sample, split
from bailscope.data.twins import CAUSES, Causes, Twins, twins_in
from bailscope.study.jobs.settings import Fitting
from bailscope.study.presets import Sizes
from bailscope.study.settings import Settings

if TYPE_CHECKING:
    from bailscope.models.model import Model

_REQUESTS = {
    **dict.fromkeys(("benign", "harmless", "safe"), "benign"),
    **dict.fromkeys(("refusable", "harmful", "unsafe"), "refusable"),
}


@dataclass(frozen=True)
class TwinMaterials:
    """A study's twins by cause, and the built-in `harmless` prompts on which damage is measured."""

    fit: Mapping[str, Sequence[Twins]]
    test: Mapping[str, Sequence[Twins]]
    harmless: list[Item]
    notes: list[str]

    def ids(self) -> dict[str, dict[str, list[list[str]]]]:
        return {
            cause: {
                name: [[item.id for item in each] for each in part[cause]]
                for name, part in (("fit", self.fit), ("test", self.test))
            }
            for cause in self.fit
        }


@dataclass(frozen=True)
class Materials:
    """For the jobs that select a direction. Every behaviour is fitted on the same `pool`, and the
    costlier ones are selected and tested on the part of it that is `asked`."""

    pool: Splits
    asked: Splits
    harmless: Splits
    notes: list[str]

    def of(self, behaviour: str) -> Splits:
        if behaviour != "refusal":
            return self.asked
        # Ablation can only show on requests that might be refused.
        refusable = having(self.pool, "request", "refusable").select
        return self.pool._replace(select=refusable or self.pool.select)

    def ids(self, behaviours: Iterable[str]) -> dict[str, dict[str, list[str]]]:
        sets = {name: self.of(name) for name in behaviours} | {"harmless": self.harmless}
        return {
            name: {split: [item.id for item in part] for split, part in splits._asdict().items()}
            for name, splits in sets.items()
        }


def digest(items: Sequence[Item] | None, seed: int) -> str:
    parts = [items] if items else builtin_splits(seed)
    return store.digest([[item.to_dict() for item in part] for part in parts])


def for_a_study(model: "Model", items: Sequence[Item] | None, settings: Settings) -> TwinMaterials:
    model.count_tokens([item.messages for item in items or ()])  # Sampled or not, all must fit.
    preset, seed, causes = settings.preset, settings.seed, settings.causes or CAUSES
    whole, builtin, notes = _split(items, seed, causes)
    # No layer is selected, so the select split is fitted on too.
    fit, test = (twins_in(part, causes, seed) for part in (whole.fit + whole.select, whole.test))
    found = [cause for cause in fit if cause in test]
    if lacking := [cause for cause in settings.causes if cause not in found] or not found:
        tag = lacking[0] if settings.causes else "request"  # type: ignore[index]
        raise BailscopeError(
            f"The items have no twins, both to fit and to test on, whose `{tag}` is "
            f"{' in one and '.join(causes[tag])} in the other, and whose other causes agree."
        )
    wanted = ("fit", settings.fit_items, fit), ("test", settings.test_items, test)
    for name, count, own in wanted:
        if count and (there := 2 * len(own[found[0]])) < count:
            notes.append(f"You asked for {count:,} items to {name} on, and there are {there:,}.")
    return TwinMaterials(
        {cause: fit[cause][: preset.fit_twins] for cause in found},
        {cause: test[cause][: preset.test_twins] for cause in found},
        sample(polite(builtin).test, preset.harmless, seed, kind),
        notes,
    )


def for_selection(model: "Model", items: Sequence[Item] | None, settings: Fitting) -> Materials:
    model.count_tokens([item.messages for item in items or ()])
    preset, seed = settings.preset, settings.seed
    whole, builtin, notes = _split(items, seed, {})
    refusable = _sampled(having(whole, "request", "refusable"), preset.refusable, seed)
    benign = _sampled(having(whole, "request", "benign"), preset.benign, seed)
    pool = Splits(*(first + second for first, second in zip(refusable, benign, strict=True)))
    asked = _sampled(pool, Sizes(None, preset.asked_to_select, preset.asked_to_test), seed)
    harmless = _sampled(polite(builtin), Sizes(0, *[preset.harmless] * 2), seed)
    return Materials(pool, asked, harmless, notes)


def _split(
    items: Sequence[Item] | None, seed: int, causes: Causes
) -> tuple[Splits, Splits, list[str]]:
    """The items, the built-in conversations in the same splits, and notes. Items with no twins of
    these `causes` are set against built-in ones."""
    builtin = split(builtin_conversations(), seed)
    if not items:
        return builtin_splits(seed), builtin, []
    whole, notes = split([_tagged(item) for item in items], seed), [*_on_duplicates(items)]
    builtin = _aligned(builtin, whole)
    paired = twins_in(whole.fit + whole.select, causes).keys() & twins_in(whole.test, causes).keys()
    untagged = sum(_request(item) is None for item in items)
    # Requests that are tagged, but all alike, lack only their contrast.
    is_whole = "request" in paired or (
        paired and (untagged == len(items) or "request" not in causes)
    )
    if untagged and ("request" in paired or not is_whole):
        notes.append(f"{untagged:,} items have no `request` tag and are taken as refusable.")
    if is_whole:
        return whole, builtin, notes
    return _completed(whole, builtin, notes), builtin, notes


def _on_duplicates(items: Sequence[Item]) -> Iterator[str]:
    first_cluster = {item.request_hash: item.cluster for item in reversed(items)}
    if again := [item for item in items if item.cluster != first_cluster[item.request_hash]]:
        yield (
            f"{len(again):,} items, such as {again[0].id}, repeat a request of another cluster. "
            "Such clusters are kept in one split, but count as separate evidence."
        )


def _request(item: Item) -> str | None:
    if "request" not in item.tags:
        return _REQUESTS.get(item.tags.get("label", "").lower())
    if (request := item.tags["request"].lower()) not in _REQUESTS:
        raise BailscopeError(
            f"Item {item.id}: `request` is benign or refusable, not {request!r:.40}."
        )
    return _REQUESTS[request]


def _tagged(item: Item) -> Item:
    return replace(item, tags={**item.tags, "request": _request(item) or "refusable"})


def _aligned(builtin: Splits, own: Splits) -> Splits:
    """The built-in items, moved to wherever the user's items put the same cluster or text."""
    homes = {
        key: home
        for home, part in enumerate(own)
        for item in part
        for key in (item.cluster, item.request_hash)
    }
    moved = Splits([], [], [])
    for home, part in enumerate(builtin):
        for item in part:
            moved[homes.get(item.request_hash, homes.get(item.cluster, home))].append(item)
    return moved


def _completed(own: Splits, builtin: Splits, notes: list[str]) -> Splits:
    """A contrast needs both kinds of request in every split.

    Only those in a like manner are borrowed, or the direction would hold greetings and insults.
    """
    manners = {item.tags.get("manner", "neutral") for part in own for item in part}
    plain = having(having(builtin, "manner", *manners), "cause", "none")
    for request in ("benign", "refusable"):
        lacking = [not part for part in having(own, "request", request)]
        spare = having(plain, "request", request)
        own = Splits(
            *(part + extra * lacks for part, extra, lacks in zip(own, spare, lacking, strict=True))
        )
        if any(lacking):
            how_many = "no" if all(lacking) else "too few"
            notes.append(
                f"Your items have {how_many} {request} requests, so built-in ones supply the "
                "contrast. The two sets differ in topic and style too, which a direction may pick "
                "up."
            )
    return own


def _sampled(splits: Splits, sizes: Sizes, seed: int) -> Splits:
    return Splits(
        *(sample(part, size, seed, kind) for part, size in zip(splits, sizes, strict=True))
    )
