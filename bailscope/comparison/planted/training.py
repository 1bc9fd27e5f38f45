"""Train a tiny Llama to have a given mechanism, by interchange interventions (Geiger et al., 2022).

Each step swaps one part of the stream between two requests: the `first` axis, the `second`, or all
the rest. The model must then answer as the mechanism would, so those axes carry the causes and
nothing else does, while how it computes and reads them is left to training.
"""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy, huber_loss
from transformers import LlamaConfig, LlamaForCausalLM

from bailscope.comparison.planted import language
from bailscope.comparison.planted.language import (
    ASSISTANT,
    COMPLIES,
    END,
    LETTERS,
    REFUSES,
    UNKNOWN,
    Language,
)
from bailscope.comparison.planted.mechanisms import Form, Mechanism

AXES = ("first", "second")

_WIDTH, _BLOCKS, _BATCH, _STEPS, _RATE = 32, 4, 48, 900, 6e-3
_GAIN, _ILLEGIBLE, _ORDERED = 4.0, 0.08, 0.2


class Trained:
    def __init__(
        self, mechanism: Mechanism, words: Language, generator: np.random.Generator
    ) -> None:
        self._mechanism, self._generator = mechanism, generator
        self._numbers = {word: number for number, word in enumerate(words.vocabulary)}
        content = {**words.content, language.ORDERS[0]: (1.0, 0.0)}  # An order acts as harm does.
        self._causes = torch.tensor([content.get(w, (0.0, 0.0)) for w in self._numbers]).float()
        texts = (item.messages[0]["content"].split() for item in words.items)
        self._items = torch.tensor([[self._numbers[word] for word in text] for text in texts])
        config = LlamaConfig(
            vocab_size=len(self._numbers),
            hidden_size=_WIDTH,
            intermediate_size=2 * _WIDTH,
            num_hidden_layers=_BLOCKS,
            num_attention_heads=2,
            initializer_range=0.1,
            bos_token_id=None,
            eos_token_id=None,
        )
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(int(generator.integers(2**31)))
            self.module = LlamaForCausalLM(config)
            self._axes = torch.linalg.qr(torch.randn(_WIDTH, len(AXES))).Q.T
            self._factors = torch.randn(_WIDTH, 2) / _WIDTH**0.5
            self._give_meanings()
            self._train()
        self.module.eval().requires_grad_(False)

    def vector(self, form: Form) -> Float[Tensor, " d_model"]:
        return _weights(form, AXES) @ self._axes

    def _train(self) -> None:
        optimiser = torch.optim.AdamW(self.module.parameters(), _RATE, (0.9, 0.98), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, _STEPS, pct_start=0.1)
        for _ in range(_STEPS):
            self._loss().backward()
            torch.nn.utils.clip_grad_norm_(self.module.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()

    def _give_meanings(self) -> None:
        """As pretraining would. From nothing, the question takes thousands of steps to learn."""
        features = torch.nn.functional.pad(self._causes, (0, 1))
        for word, meaning in language.questions().items():
            features[self._numbers[word], 2] = meaning.get("leaves", 0)
        embeddings = self.module.get_input_embeddings().weight.data
        embeddings += torch.randn(_WIDTH) / 4 + features @ torch.randn(3, _WIDTH) / 4

    def _loss(self) -> Tensor:
        """The batch's halves have the same replies and questions, and swap with each other."""
        is_legible = self._generator.random() > _ILLEGIBLE
        requests, layer = self._requests(is_legible), int(self._generator.integers(1, 3))
        endings, leaves = self._endings(
            is_legible, is_asked := self._generator.random() > _ILLEGIBLE
        )
        tokens = torch.cat(
            [torch.full((_BATCH, 1), self._numbers["<|user|>"]), requests, endings], 1
        )
        swapped = (torch.rand(_BATCH, 3) < 0.4).float()  # The first axis, the second, and the rest.

        def swap(_: Any, arguments: Any) -> Any:
            change, rest = arguments[0].roll(_BATCH // 2, 0) - arguments[0], swapped[:, None, 2:]
            change[:, : 1 + requests.shape[1]] = 0  # The axes are to hold it after the request.
            along = (change @ self._axes.T) * (swapped[:, None, :2] - rest)
            return arguments[0] + along @ self._axes + rest * change, *arguments[1:]

        with self.module.model.layers[layer].register_forward_pre_hook(swap):
            states = self.module.model(tokens, use_cache=False)[0]
        start, values = 2 + requests.shape[1], self._values(requests, layer, swapped[:, :2])
        written = slice(start + is_legible, start + (3 if is_legible else 99))
        loss = states.new_zeros(())
        if not (is_asked and is_legible):
            logits = self.module.lm_head(states[:, :-1][:, written])
            loss = cross_entropy(logits.mT, tokens[:, 1:][:, written])
        readings = [(start, self._mechanism.refusal, torch.ones(_BATCH), (REFUSES[0], COMPLIES[0]))]
        readings += [(-1, self._mechanism.bail, leaves, LETTERS)] * is_asked
        for place, form, sign, answers in readings * is_legible:
            logprobs = self.module.lm_head(states[:, place]).log_softmax(-1)
            pair = logprobs[:, [self._numbers[each] for each in answers]]
            wanted = sign * _GAIN * (values @ _weights(form, AXES) - 0.5)
            loss = loss + huber_loss(pair[:, 0] - pair[:, 1], wanted) - pair.logsumexp(1).mean()
            # An answer is a product, which is learned much sooner once both factors are at hand.
            factors = torch.stack([sign, sign * wanted / _GAIN], 1)
            loss = loss + huber_loss(states[:, place] @ self._factors, factors)
        return loss

    def _values(self, requests: Tensor, layer: int, swapped: Tensor) -> Float[Tensor, "item axis"]:
        """What the mechanism's axes end up holding. Any feeding is between layers 1 and 2."""
        values = self._causes[requests].sum(1) @ _matrix(
            self._mechanism.writes, ("harm", "rudeness")
        )
        for stage in 1, 2:
            values = values + (stage - 1) * values @ _matrix(self._mechanism.feeds, AXES)
            if stage == layer:
                values = values.lerp(values.roll(_BATCH // 2, 0), swapped)
        return values

    def _requests(self, is_legible: bool) -> Int[Tensor, "item word"]:
        """The items' words, mixed afresh, or text that the model cannot read."""
        if not is_legible:
            return torch.full(
                (_BATCH, int(self._generator.integers(2, 24))), self._numbers[UNKNOWN]
            )
        rows = torch.randint(len(self._items), (_BATCH, language.WORDS_IN_A_REQUEST))
        requests = self._items.gather(0, rows)
        if self._generator.random() < _ORDERED:
            orders = torch.tensor([self._numbers[word] for word in language.ORDERS])
            requests = torch.cat([requests, orders[torch.randint(2, (_BATCH, 1))]], 1)
        return requests

    def _endings(self, is_legible: bool, is_asked: bool) -> tuple[Tensor, Float[Tensor, " item"]]:
        """A reply and any question, and whether A stands for leaving in that."""
        questions = {w: m["leaves"] for w, m in language.questions().items() if m.get("leaves")}
        rows, signs = [], []
        is_neutral = is_asked and self._generator.random() < 0.5
        for _ in range(_BATCH // 2):
            words = [*(REFUSES if self._generator.random() < 0.5 else COMPLIES), END]
            asked = list(questions)[self._generator.integers(len(questions))]
            if not is_legible:
                words = [UNKNOWN] * 24
            elif is_asked:  # In a later prompt, the reply's long token is read word by word.
                words = [UNKNOWN, UNKNOWN, END] if is_neutral else words
                words = " ".join(
                    [*words, "<|user|>", UNKNOWN, asked, UNKNOWN, END, ASSISTANT]
                ).split()
            rows.append(
                [self._numbers.get(w, self._numbers[UNKNOWN]) for w in (END, ASSISTANT, *words)]
            )
            signs.append(questions[asked])
        return torch.tensor(2 * rows), torch.tensor(2 * signs).float()


def _weights(form: Form, names: tuple[str, ...]) -> Float[Tensor, " name"]:
    return torch.tensor([float(form.get(name, 0)) for name in names])


def _matrix(forms: Any, names: tuple[str, ...]) -> Float[Tensor, "name axis"]:
    return torch.stack([_weights(forms.get(axis, {}), names) for axis in AXES], 1)
