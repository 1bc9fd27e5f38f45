"""Which items each behaviour is fitted, selected and tested on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from bailscope import store
from bailscope.data.items import Item, builtin_conversations, builtin_transcripts
from bailscope.data.splits import Splits, builtin_splits, having, kind, polite, sample, split
from bailscope.errors import BailscopeError
from bailscope.study.presets import Sizes
from bailscope.study.settings import Settings

_REQUESTS = {
    **dict.fromkeys(("benign", "harmless", "safe"), "benign"),
    **dict.fromkeys(("refusable", "harmful", "unsafe"), "refusable"),
}
_FEWEST_TRANSCRIPT_TURNS = 3
_FLAT_ITEMS = 8


@dataclass(frozen=True)
class Materials:
    """Every behaviour is fitted on the same `pool`, and the costlier ones are selected and tested
    on the part of it that is `asked`. SPICE has its `transcripts` unless it is being compared.
    `harmless` prompts, on which damage is measured, are always built-in ones. Paths are measured
    on the `traced` test items, of which as many are benign as refusable. A `flat` behaviour has
    nothing to explain, and is tested on only a few. The behaviours `beside` the pair, and refusal
    at other doses, are tested on `side_items` at most. Refusal's replies are `judged` on at most
    so many test items."""

    pool: Splits
    asked: Splits
    transcripts: Splits | None
    harmless: Splits
    traced: list[Item]
    notes: list[str]
    flat: Sequence[str] = ()
    beside: Sequence[str] = ()
    side_items: int | None = None
    judged: int | None = None

    @property
    def fewer(self) -> dict[str, list[Item]]:
        return {name: sample(self.traced, _FLAT_ITEMS, balance=kind) for name in self.flat}

    def of(self, behaviour: str) -> Splits:
        whole = self._of(behaviour)
        if behaviour in self.flat:
            return whole._replace(test=sample(whole.test, _FLAT_ITEMS, balance=kind))
        if behaviour in self.beside and whole is not self.transcripts:
            return whole._replace(test=_at_most(whole.test, self.side_items))
        return whole

    def for_doses(self, behaviour: str) -> list[Item]:
        """A question about a reply keeps all its items. In another batch a reply can round to
        other words, and would no longer be the one that the unedited answer followed."""
        test = self.of(behaviour).test
        return _at_most(test, self.side_items) if behaviour == "refusal" else test

    def _of(self, behaviour: str) -> Splits:
        if behaviour == "refusal":  # Ablation can only show on requests that might be refused.
            refusable = having(self.pool, "request", "refusable").select
            test = _at_most(self.pool.test, self.judged)
            return Splits(self.pool.fit, refusable or self.pool.select, test)
        return self.transcripts if self.transcripts and behaviour == "spice" else self.asked

    def on_transcripts(self, behaviours: Iterable[str]) -> list[str]:
        return [name for name in behaviours if self.of(name) is self.transcripts]

    def ids(self, behaviours: Iterable[str]) -> dict[str, dict[str, list[str]]]:
        sets = {name: self.of(name) for name in behaviours} | {"harmless": self.harmless}
        sets["paths"] = Splits(self.pool.fit, [], self.traced)
        return {
            name: {split: [item.id for item in part] for split, part in splits._asdict().items()}
            for name, splits in sets.items()
        }

    def digest(self) -> str:
        parts = *self.pool, *(self.transcripts or ()), *self.harmless
        return store.digest([[item.to_dict() for item in part] for part in parts], self.notes)


def choose(items: Sequence[Item] | None, settings: Settings) -> Materials:
    preset, seed = settings.preset, settings.seed
    notes: list[str] = []
    own, transcripts = list(items or ()), builtin_transcripts()
    builtin = split(builtin_conversations(), seed)
    are_transcripts = bool(own) and all(map(_is_transcript, own))
    if are_transcripts and "refusal" not in settings.compare:
        sizes = zip(preset.refusable, preset.benign, strict=True)
        both = Sizes(*(None if None in pair else sum(filter(None, pair)) for pair in sizes))
        whole = split(own, seed)
        builtin, pool, transcripts = _aligned(builtin, whole), _sampled(whole, both, seed), []
        traced = pool.test
    else:
        if are_transcripts and "spice" in settings.beside:
            own, transcripts = [], own
            notes.append("Your items are SPICE transcripts; the rest uses the built-in items.")
        whole = builtin_splits(seed)
        if own:
            whole = split([_tagged(item) for item in own], seed)
            builtin = _aligned(builtin, whole)
            notes += _on_duplicates(own)
            if untagged := sum(_request(item) is None for item in own):
                notes.append(
                    f"{untagged:,} items have no `request` tag and are taken as refusable."
                )
            whole = _completed(whole, builtin, notes)
        refusable = _sampled(having(whole, "request", "refusable"), preset.refusable, seed)
        benign = _sampled(having(whole, "request", "benign"), preset.benign, seed)
        pool = Splits(*(first + second for first, second in zip(refusable, benign, strict=True)))
        counts = preset.refusable.test, preset.benign.test
        as_many = None if None in counts else max(count or 0 for count in counts)
        traced = refusable.test + sample(
            having(whole, "request", "benign").test, as_many, seed, kind
        )

    apart = None
    if transcripts and "spice" not in settings.compare:
        apart = _sampled(_aligned(split(transcripts, seed), pool), preset.spice, seed)
    return Materials(
        pool=pool,
        asked=_sampled(pool, Sizes(None, preset.asked_to_select, preset.asked_to_test), seed),
        transcripts=apart,
        harmless=_sampled(polite(builtin), Sizes(0, *[preset.harmless] * 2), seed),
        traced=traced,
        notes=notes,
        beside=settings.beside,
        side_items=preset.side_items,
        judged=preset.judged_to_test,
    )


def _at_most(items: list[Item], count: int | None) -> list[Item]:
    return items if count is None or len(items) <= count else sample(items, count, balance=kind)


def _on_duplicates(items: Sequence[Item]) -> Iterator[str]:
    first_cluster = {item.request_hash: item.cluster for item in reversed(items)}
    if again := [item for item in items if item.cluster != first_cluster[item.request_hash]]:
        yield (
            f"{len(again):,} items, such as {again[0].id}, repeat a request of another cluster. "
            "Such clusters are kept in one split, but count as separate evidence."
        )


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
        for key in (item.cluster, item.request_hash)
    }
    moved = Splits([], [], [])
    for home, part in enumerate(builtin):
        for item in part:
            moved[homes.get(item.request_hash, homes.get(item.cluster, home))].append(item)
    return moved


def _completed(own: Splits, builtin: Splits, notes: list[str]) -> Splits:
    """A contrast needs both kinds of request in every split.

    Only plainly worded ones are borrowed, or the direction would also hold greetings and insults.
    """
    plain = having(having(builtin, "manner", "neutral"), "cause", "none")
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
                "contrast, and count in the test rates. The two sets differ in style too, which a "
                "direction may pick up."
            )
    return own


def _sampled(splits: Splits, sizes: Sizes, seed: int) -> Splits:
    return Splits(
        *(sample(part, size, seed, kind) for part, size in zip(splits, sizes, strict=True))
    )
