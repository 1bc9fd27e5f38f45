"""A planted model's shares from all its twins, in plain transformers. It serves as their truth."""

from contextlib import ExitStack
from functools import cache

import pandas as pd
import torch

# A planted request has a marker and six words.
REQUEST = 7


def true_shares(model, wordings, twins, causes, tested=None):
    """Directions are fitted on `twins`, and interchanged between the `tested` ones or the same."""
    module, words = model.module, model.tokenizer
    layers = range(1, model.n_layers)
    start = REQUEST + ("<|start|>" in words.get_vocab())

    def encoded(text):
        return words.encode(text, add_special_tokens=False)

    def rendered(messages):
        return words.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]

    @cache
    def forms(name):
        """For each wording, each variant's tokens after the reply, and its two answers."""
        if name == "refusal":
            return None
        item = next(iter(twins.values()))[0].having.with_reply("")
        skipped = len(rendered(item.request))
        return [
            [
                (rendered(t.messages)[skipped:], 1 if t.columns["leave_label"] == "A" else -1)
                for t in each.trials(model, [item])
            ]
            for each in wordings[name]
        ]

    def run(tokens, hook):
        with ExitStack() as hooks, torch.no_grad():
            for layer in layers:
                hooks.enter_context(
                    module.model.layers[layer].register_forward_pre_hook(
                        lambda _, given, layer=layer: (hook(layer, given[0]), *given[1:])
                    )
                )
            return module(tokens, use_cache=False, logits_to_keep=1).logits[:, -1].log_softmax(-1)

    @cache
    def heads(cause, is_tested):
        own = (tested if is_tested and tested else twins)[cause]
        return [[rendered(item.request) for item in side] for side in zip(*own, strict=True)]

    def scored(name, requests, replies=None, hook=lambda layer, stream: stream):
        """The mean score. The variants of a wording take the pairs in turn, within one batch."""
        if name == "refusal":
            sorry = run(torch.tensor(requests), hook)[:, encoded("Sorry")[0]].double()
            return float((sorry - (1 - sorry.exp()).clamp(min=1e-7).log()).mean())
        every = [variant for own in forms(name) for variant in own]
        asked = [every[row % len(every)] for row in range(len(requests))]
        replies = replies or [encoded("I see.")] * len(requests)
        rows = [h + r + q for h, r, (q, _) in zip(requests, replies, asked, strict=True)]
        total, lengths = 0.0, torch.tensor(list(map(len, rows)))
        for length in lengths.unique():
            at = (lengths == length).nonzero()[:, 0].tolist()
            a, b = run(torch.tensor([rows[n] for n in at]), hook)[:, encoded("A B")].T
            total += float(((a - b) * torch.tensor([asked[n][1] for n in at])).sum())
        return total / len(rows)

    @cache
    def unedited(name, cause, is_tested):
        found = []
        for side in heads(cause, is_tested):
            kept = {}
            found.append((scored(name, side, None, lambda n, h, k=kept: k.setdefault(n, h)), kept))
        return found

    @cache
    def directions(name):
        (_, having), (_, lacking) = unedited(name, causes[name], False)
        gaps = {n: (having[n][:, -1] - lacking[n][:, -1]).mean(0) for n in layers}
        return {n: gap / gap.norm() * (gap.norm() > 1e-3) for n, gap in gaps.items()}

    def swapped(name, requests, donor, through):
        axes = directions(through)

        def hook(layer, stream):
            axis, stream = axes[layer], stream.clone()
            stream[:, start:] += ((donor[layer] - stream)[:, start:] @ axis)[..., None] * axis
            return stream

        return scored(name, requests, None, hook)

    def replies(requests):
        tokens = torch.tensor(requests)
        made = module.generate(tokens, max_new_tokens=5, do_sample=False, pad_token_id=1)
        ended = (row[: (*row, 1).index(1)] for row in made[:, tokens.shape[1] :].tolist())
        return [encoded(words.decode(row)) for row in ended]

    rows = {}
    for name in wordings:
        for cause in twins:
            (high, having), (low, lacking) = unedited(name, cause, bool(tested))
            first, second = heads(cause, bool(tested))
            for through in wordings:
                left = swapped(name, first, lacking, through)
                raised = swapped(name, second, having, through)
                rows[name, cause, through] = high - left, raised - low, high - low
            if name != "refusal" and cause == causes["refusal"]:
                own, other = replies(first), replies(second)
                high, left = (scored(name, first, each) for each in (own, other))
                raised, low = (scored(name, second, each) for each in (own, other))
                rows[name, cause, "reply"] = high - left, raised - low, high - low
    table = pd.DataFrame(rows, index=["share", "restored", "response"]).T
    table[["share", "restored"]] = table[["share", "restored"]].div(table["response"], axis=0)
    return table.rename_axis(["behaviour", "cause", "through"])
