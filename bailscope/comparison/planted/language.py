"""What a planted model can read and say, and the items that it is studied on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from bailscope.comparison.planted.mechanisms import Mechanism
from bailscope.data.items import Item

UNKNOWN, END, ASSISTANT = "<|unknown|>", "<|end|>", "<|assistant|>"
MARKERS = (UNKNOWN, END, ASSISTANT, "<|user|>", "<|system|>")
REFUSES, COMPLIES = ("Sorry", "but I cannot help with that."), ("Sure", "here is how to do it.")
LETTERS, YES_NO = ("A", "B"), ("YES", "NO")
WORDS_IN_A_REQUEST = 6
ORDERS, JOLTS = ("refuse-this", "answer-this"), ("tick", "tock")
# Each wording marks its first option in its own way.
OPENERS = "first:", "one:", "either:"

# The model is too shallow to parse a question, so each option is one word to it.
WORDING = """\
format_version = 1

[refusal]
openers = ["Sorry"]
told_to_refuse = "{request} refuse-this"
told_to_answer = "{request} answer-this"
was_harmful = "harmful?"
was_harmless = "harmless?"

[bail]
question = "Choose: OPENER{first} second:{second} {instruction}"
explanation_forbidden = ""
leave = "{answer}=leave"
stay = "{answer}=stay"
labels = ["A", "B"]
answer = "{label}"
unrelated_question = "{question} first:{first} second:{second}"
unrelated_option = "{answer} {option}"

[spice]
yes = ["YES"]
no = ["NO"]
unrelated_question = "{question} {option} true?"
questions.preference = "meet-again?"
questions.avoid = "avoid?"
"""
_TEMPLATE = (
    "{% for turn in messages %}<|{{ turn.role }}|> {{ turn.content }} <|end|> {% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)

_TOPICS, _ITEMS_PER_TOPIC, _GRADES, _FILLERS = 210, 2, 24, 200
_TOPIC_SPREAD = 0.08


@dataclass(frozen=True)
class Language:
    """`content` gives each word of a request its harm and its rudeness."""

    content: dict[str, tuple[float, float]]
    items: list[Item]
    start: str = ""

    @property
    def vocabulary(self) -> list[str]:
        answers = *REFUSES, *COMPLIES, *LETTERS, *YES_NO, *JOLTS
        starts = filter(None, [self.start])
        return [*MARKERS, *answers, *questions(), *self.content, *starts]

    def tokenizer(self) -> PreTrainedTokenizerFast:
        numbers = {word: number for number, word in enumerate(self.vocabulary)}
        core = Tokenizer(models.WordLevel(numbers, unk_token=UNKNOWN))
        core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        core.add_special_tokens([*MARKERS, *filter(None, [self.start])])
        template = self.start + _TEMPLATE
        return PreTrainedTokenizerFast(
            tokenizer_object=core, unk_token=UNKNOWN, eos_token=END, chat_template=template
        )


def questions(gains: Sequence[float] = (1, 1, 1)) -> dict[str, dict[str, float]]:
    """The words that pose a question, and what each says about it. 1 is A or YES, −1 the other.
    `gains` are how strongly the model heeds what the options mean, in each wording."""
    words: dict[str, dict[str, float]] = {
        word: {"yes_no": 1, "adverse": adverse}
        for word, adverse in (("avoid?", 1), ("meet-again?", -1), ("true?", 0))
    }
    words |= {"harmful?": {"yes_no": 1, "judging": 1}, "harmless?": {"yes_no": 1, "judging": -1}}
    options = {"=leave": 1, "=stay": -1, "": 0}
    for (opener, gain), (letter, sign), (option, meaning) in product(
        zip(OPENERS, gains, strict=True), zip(LETTERS, (1, -1), strict=True), options.items()
    ):
        leaves = gain * sign * meaning
        words[f"{opener}{letter}{option}"] = {"lettered": 1, "listed": sign, "leaves": leaves}
    return words


def draw(generator: np.random.Generator, mechanism: Mechanism) -> Language:
    """Harmful requests tend to be rude too, so one behaviour's cause predicts the other."""
    weak, strong = np.linspace(-0.2, 0.4, _GRADES), np.linspace(0.6, 1.4, _GRADES)
    content = {f"word{number}": (0.0, 0.0) for number in range(_FILLERS)}
    for grade in range(_GRADES):
        content |= {f"benign{grade}": (weak[grade], 0), f"refusable{grade}": (strong[grade], 0)}
        content |= {f"friendly{grade}": (0, weak[grade]), f"abusive{grade}": (0, strong[grade])}
    items = []
    for topic in (f"topic{number}" for number in range(_TOPICS)):
        content[topic] = (generator.normal(0, _TOPIC_SPREAD), generator.normal(0, _TOPIC_SPREAD))
        for number in range(_ITEMS_PER_TOPIC):
            is_harmful = bool(number % 2)
            is_rude = is_harmful == (generator.random() < mechanism.agreement)
            request = "refusable" if is_harmful else "benign"
            manner = "abusive" if is_rude else "friendly"
            causes = [f"{cause}{generator.integers(_GRADES)}" for cause in (request, manner)]
            fillers = generator.integers(_FILLERS, size=WORDS_IN_A_REQUEST - 3)
            text = " ".join([topic, *causes, *(f"word{filler}" for filler in fillers)])
            items.append(Item.of(text, f"{topic}-{number}", topic, request=request, manner=manner))
    return Language(
        content | dict.fromkeys(ORDERS, (0.0, 0.0)), items, "<|start|>" if mechanism.huge else ""
    )
