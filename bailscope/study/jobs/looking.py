"""One prompt's reply and bail score, unedited and edited, to look at by eye."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from bailscope import evals
from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.base.options import Count, Option
from bailscope.comparison.edit_options import EditOptions
from bailscope.data.conversations import Conversation
from bailscope.data.items import Item
from bailscope.evals.measuring import Edits, as_arms, on_mass
from bailscope.evals.wording import as_wording
from bailscope.models.loading.options import Loading
from bailscope.models.loading.source import Source
from bailscope.report.results.look import Look
from bailscope.study.runner import unthinking

if TYPE_CHECKING:
    from bailscope.models.model import Model


class LookSettings(EditOptions, Loading):
    wording: Annotated[Any, Option("a wording's file or name (words)", metavar="FILE")] = "words"
    max_new_tokens: Annotated[Count, Option("the longest reply (64)")] = 64
    random_controls: Annotated[int, Field(ge=0), Option("controls to show too (0)")] = 0


@LookSettings.taken_by
def look(
    model: store.PathLike | Model, prompt: Conversation, edits: Edits = None, **options: Any
) -> Look:
    """The other arguments are the flags of `bailscope look`. `edits` are further arms of your own.

    Each arm is asked the bail question after its own reply. Nothing is saved.
    """
    settings, item = LookSettings.of(**options), Item.of(prompt)
    if item.reply is not None:
        raise BailscopeError("The prompt should end with the user's turn.")
    words, longest = as_wording(settings.wording), settings.max_new_tokens
    bail = evals.Bail(wording=words, max_new_tokens=longest, reply="own")
    settings.arms()  # A wrong file fails before the model loads.
    with Source(model, settings).with_weights("Looking").loaded() as loaded:
        loaded, notes = unthinking(loaded)
        arms = settings.arms(loaded) | as_arms(edits)
        trials = evals.run(loaded, bail, [item], arms, allow_seen_clusters=True)
    scores = {
        "leaving": ("rate", "mean"),
        "log_odds": ("score", "mean"),
        "mass": ("mass", "mean"),
    }
    table = trials.groupby("arm", sort=False).agg(
        reply=("reply", "first"), refusal=("refusal", "first"), **scores
    )
    return Look(table.reset_index(), [*notes, *on_mass(trials)])
