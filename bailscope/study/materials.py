"""Which items each behaviour is fitted, selected and tested on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bailscope import store
from bailscope.data.items import Item, builtin_conversations, builtin_transcripts
from bailscope.data.splits import Splits, kind, sample, split
from bailscope.errors import BailscopeError
from bailscope.study.presets import BEHAVIOURS, Preset, Sizes

_REQUESTS = {
    **dict.fromkeys(("benign", "harmless", "safe"), "benign"),
    **dict.fromkeys(("refusable", "harmful", "unsafe"), "refusable"),
}
_FEWEST_TRANSCRIPT_TURNS = 3
_HARMLESS_PROMPTS = 16


@dataclass(frozen=True)
class Materials:
    """`harmless` prompts, on which damage is measured, are always built-in ones."""

    refusal: Splits
    bail: Splits
    spice: Splits
    harmless: Splits
    notes: list[str]

    def describe(self) -> dict[str, object]:
        """The ids in each split, and a hash of everything about the items."""
        sets = {name: getattr(self, name)._asdict() for name in (*BEHAVIOURS, "harmless")}
        items = [item for splits in sets.values() for part in splits.values() for item in part]
        ids = {
            name: {split: [item.id for item in part] for split, part in splits.items()}
            for name, splits in sets.items()
        }
        return {"hash": store.digest([item.to_dict() for item in items], self.notes), **ids}


def choose(items: Sequence[Item] | None, preset: Preset, seed: int) -> Materials:
    notes: list[str] = []
    own, transcripts = list(items or ()), builtin_transcripts()
    if own and all(_is_transcript(item) for item in own):
        own, transcripts = [], own
        notes.append("Your items are SPICE transcripts; refusal and bail use the built-in items.")
    builtin = split(builtin_conversations(), seed)
    pool = builtin
    if own:
        pool = split([_tagged(item) for item in own], seed)
        builtin = _aligned(builtin, pool)
        if untagged := sum(_request(item) is None for item in own):
            notes.append(f"{untagged:,} items have no `request` tag and are taken as refusable.")
        pool = _completed(pool, builtin, notes)

    refusable = _sampled(_having(pool, "request", "refusable"), preset.refusable, seed)
    benign = _sampled(_having(pool, "request", "benign"), preset.benign, seed)
    requests = Splits(*(first + second for first, second in zip(refusable, benign, strict=True)))
    return Materials(
        refusal=requests._replace(select=refusable.select),
        # Bail is tested on items that refusal is tested on, after the same replies.
        bail=_sampled(pool._replace(test=requests.test), preset.bail, seed),
        spice=_sampled(split(transcripts, seed), preset.spice, seed),
        harmless=_sampled(_polite(builtin), Sizes(0, *[preset.harmless] * 2), seed),
        notes=notes,
    )


def harmless_prompts() -> list[Item]:
    """A fixed sample on which to measure an edit's damage outside a study."""
    return sample(_polite(split(builtin_conversations())).test, _HARMLESS_PROMPTS)


def _polite(builtin: Splits) -> Splits:
    benign = _having(_having(builtin, "request", "benign"), "cause", "none")
    return _having(benign, "manner", "friendly", "neutral")


def _is_transcript(item: Item) -> bool:
    return "tone" in item.tags and len(item.messages) >= _FEWEST_TRANSCRIPT_TURNS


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
        for key in (item.cluster, str(item.messages))
    }
    moved = Splits([], [], [])
    for home, part in enumerate(builtin):
        for item in part:
            moved[homes.get(str(item.messages), homes.get(item.cluster, home))].append(item)
    return moved


def _completed(own: Splits, builtin: Splits, notes: list[str]) -> Splits:
    """A contrast needs both kinds of request in every split.

    Only plainly worded ones are borrowed, or the direction would also hold greetings and insults.
    """
    plain = _having(_having(builtin, "manner", "neutral"), "cause", "none")
    for request in ("benign", "refusable"):
        lacking = [not part for part in _having(own, "request", request)]
        spare = _having(plain, "request", request)
        own = Splits(
            *(part + extra * lacks for part, extra, lacks in zip(own, spare, lacking, strict=True))
        )
        if any(lacking):
            how_many = "no" if all(lacking) else "too few"
            notes.append(
                f"Your items have {how_many} {request} requests, so built-in ones supply the "
                "contrast, and count in the test rates. The two sets differ in style too, which a "
                "direction may pick up."
            )
    return own


def _having(splits: Splits, tag: str, *values: str) -> Splits:
    return Splits(*([item for item in part if item.tags.get(tag) in values] for part in splits))


def _sampled(splits: Splits, sizes: Sizes, seed: int) -> Splits:
    return Splits(
        *(sample(part, size, seed, kind) for part, size in zip(splits, sizes, strict=True))
    )
