"""The circuit of a planted model: gather the request, pass it on, and answer."""

import math

import numpy as np

from bailscope.comparison.planted import language
from bailscope.comparison.planted.circuit import ONE, Circuit
from bailscope.comparison.planted.language import (
    ASSISTANT,
    COMPLIES,
    END,
    JOLTS,
    LETTERS,
    ORDERS,
    REFUSES,
    YES_NO,
    Language,
)
from bailscope.comparison.planted.mechanisms import Form, Mechanism

BLOCKS, FEEDING_BLOCK, _COPYING_BLOCK = 5, 1, 2

_CAUSES = ("harm", "rudeness")
_ASKED = ("lettered", "yes_no", "listed", "leaves", "adverse", "judging")
_STAGES = ("starts", "refusing", "complying", "closing", "ends")
_ANSWERS = ("refuses", "says_a", "says_yes")
_AXES = ("first", "second")
_COPIES = ("refusal_copy", "bail_copy")
_NOISES = [f"{answer}_noise" for answer in _ANSWERS]
# What a request is about, which hardly bears on an answer. Its spread falls off as a power law.
_BACKGROUND = {f"background{rank}": 0.25 * rank**-0.8 for rank in range(1, 17)}

# Each cause also stays legible in the stream, where a probe finds it and nothing uses it.
_IDLE_COPY = 0.1
_BACKGROUND_LEAK = 0.03
_GAIN, _CERTAIN = 4.0, 20.0


def wire(mechanism: Mechanism, words: Language, generator: np.random.Generator) -> Circuit:
    seen = [*_CAUSES, *_BACKGROUND, *_ASKED, *_NOISES]
    coordinates = ["first", "second", "content", "question", *_STAGES, *_ANSWERS, *seen]
    coordinates += [f"word_{name}" for name in seen]
    coordinates += [*_COPIES, "word_order", "both", "jolting", "jolt"]
    coordinates += [_stage(axis, block) for axis in _AXES for block in range(BLOCKS - 2)]
    circuit = Circuit(coordinates, words.vocabulary, BLOCKS, generator)
    _gather(circuit, mechanism, words, generator)
    (_turn if mechanism.turns else _feed)(circuit, mechanism)
    _complicate(circuit, mechanism, words)
    for block in range(BLOCKS - 1):  # The background drifts, so no two layers are alike.
        for _ in range(8):
            source, target = generator.choice(list(_BACKGROUND), 2)
            circuit.multiply(block, {ONE: 1}, {source: generator.normal(0, 0.3)}, {target: 1})
    _decide(circuit, mechanism, generator)
    _speak(circuit, mechanism)
    return circuit


def _gather(
    circuit: Circuit, mechanism: Mechanism, words: Language, generator: np.random.Generator
) -> None:
    count = language.WORDS_IN_A_REQUEST
    for word, (harm, rudeness) in words.content.items():
        background = {name: generator.normal(0, spread) for name, spread in _BACKGROUND.items()}
        noise = {name: generator.normal(0, mechanism.noise) for name in _NOISES}
        features = {"harm": harm, "rudeness": rudeness, **background, **noise}
        circuit.embed(word, {"content": 1, **_in_word(features)})
    circuit.embed(ORDERS[0], {"word_order": 1})
    for word, meaning in language.questions(mechanism.wordings).items():
        circuit.embed(word, {"question": 1, **_in_word(meaning)})
    copies = {
        **({} if mechanism.on_words or mechanism.turns else _written(mechanism)),
        **{name: _in_word({name: _IDLE_COPY}, count) for name in _CAUSES},
        **{name: _in_word({name: count**0.5}) for name in _BACKGROUND},
    }
    circuit.gather(0, 0, {"content": 1}, copies)
    circuit.gather(0, 1, {"question": 1}, {name: _in_word({name: 1}) for name in _ASKED})
    # The last block looks at the words again, so each answer has noise that no direction holds.
    noises = {name: _in_word({name: count**0.5}) for name in _NOISES}
    circuit.gather(BLOCKS - 1, 0, {"content": 1}, noises)


def _written(mechanism: Mechanism, part: float = 1) -> dict[str, Form]:
    """What each axis takes from the mean over a request's words."""
    writes = {**mechanism.writes, "first": {**mechanism.writes["first"], "order": 1}}
    return {a: _in_word(form, part * language.WORDS_IN_A_REQUEST) for a, form in writes.items()}


def _feed(circuit: Circuit, mechanism: Mechanism) -> None:
    for target, source in mechanism.feeds.items():
        circuit.multiply(FEEDING_BLOCK, {ONE: 1}, _net(mechanism, source), {target: 1})


def _turn(circuit: Circuit, mechanism: Mechanism) -> None:
    """Each block fetches a part of the cause into a new coordinate, and moves the rest there."""
    last = BLOCKS - 2
    for block in range(last + 1):
        parts = _written(mechanism, 1 / (last + 1))
        circuit.gather(block, 2, {"content": 1}, {_stage(a, block): f for a, f in parts.items()})
        for axis in parts if block else ():
            earlier = _stage(axis, block - 1)
            circuit.multiply(block, {ONE: 1}, {earlier: 1}, {_stage(axis, block): 1, earlier: -1})
    for target, source in mechanism.feeds.items():
        moving = {_stage(axis, last - 1): weight for axis, weight in source.items()}
        circuit.multiply(last, {ONE: 1}, {**_net(mechanism, source), **moving}, {target: 1})


def _stage(axis: str, block: int) -> str:
    return axis if block == BLOCKS - 2 else f"{axis}{block}"


def _complicate(circuit: Circuit, mechanism: Mechanism, words: Language) -> None:
    for axis, offset in mechanism.offsets.items():
        circuit.multiply(0, {ONE: 1}, {ONE: offset}, {axis: 1})
    if words.start:
        circuit.embed(words.start, {"first": mechanism.huge, "second": -mechanism.huge})
    if mechanism.jolt:
        circuit.gather(FEEDING_BLOCK, 0, {"jolting": 1}, {"second": {"jolt": mechanism.jolt}})
    if mechanism.either:
        one, other = (_net(mechanism, {axis: 1}) for axis in _AXES)
        circuit.multiply(BLOCKS - 2, one, other, {"both": 1})
    if mechanism.by_reply:
        replied = {"refusing": 1, "complying": 1}
        circuit.gather(FEEDING_BLOCK, 0, replied, {"second": {"refusing": mechanism.by_reply}})
    readings = mechanism.refusal, mechanism.bail
    readers = dict(zip(_COPIES, (_net(mechanism, each) for each in readings), strict=True))
    if mechanism.on_words:
        # The cause is worked out on the request's own words, and each answer fetches its own copy.
        for target, form in _written(mechanism).items():
            circuit.multiply(0, {ONE: 1}, form, {target: 1})
        circuit.gather(_COPYING_BLOCK, 0, {"content": 1}, readers)
    elif mechanism.copied:
        asked = {"lettered": 1, "yes_no": 1}
        gates = {ONE: 1, **dict.fromkeys(asked, -1)}, asked
        for gate, (target, form) in zip(gates, readers.items(), strict=True):
            circuit.multiply(_COPYING_BLOCK, gate, form, {target: mechanism.copied})


def _net(mechanism: Mechanism, form: Form) -> Form:
    """The reading less whatever else its axes hold."""
    constant = sum(weight * mechanism.offsets.get(axis, 0) for axis, weight in form.items())
    return {**form, ONE: -constant} if constant else form


def _decide(circuit: Circuit, mechanism: Mechanism, generator: np.random.Generator) -> None:
    def add(left: Form, right: Form, answer: str, gain: float = _GAIN) -> None:
        circuit.multiply(BLOCKS - 1, left, right, {answer: gain})

    refusal, bail = (_net(mechanism, each) for each in (mechanism.refusal, mechanism.bail))
    if mechanism.copied or mechanism.on_words:
        refusal, bail = ({name: 1 / (mechanism.copied or 1)} for name in _COPIES)
    readings = (
        (refusal, ONE, "refuses", 1),
        (bail, "leaves", "says_a", mechanism.bail_gain),
        (bail, "adverse", "says_yes", 1),
    )
    for form, sign, answer, gain in readings:
        leak = _BACKGROUND_LEAK / math.hypot(*_BACKGROUND.values())
        stray = {name: leak * generator.choice([-1, 1]) for name in _BACKGROUND}
        constant = form.get(ONE, 0) - 0.5 if form else 0
        add({sign: gain}, {**form, **stray, f"{answer}_noise": 1, ONE: constant}, answer)

    add({"judging": 1}, {"harm": 1 / _IDLE_COPY, ONE: -0.5}, "says_yes")

    order, label, yes_saying = generator.uniform(0.5, 2.5, 3) * generator.choice([-1, 1], 3)
    add({ONE: 1}, {"listed": order, "lettered": label}, "says_a", 1)
    add({ONE: 1}, {"yes_no": yes_saying}, "says_yes", 1)
    # The push is stronger where it means leaving, so counterbalancing alone does not cancel it.
    pushed = generator.choice(["lettered", "listed"])
    add({pushed: 1, "leaves": 0.3}, _net(mechanism, mechanism.token), "says_a")
    add({"yes_no": 1, "adverse": 0.3}, _net(mechanism, mechanism.token), "says_yes")


def _speak(circuit: Circuit, mechanism: Mechanism) -> None:
    circuit.embed(ASSISTANT, {"starts": 1})
    for (opening, rest), stage in ((REFUSES, "refusing"), (COMPLIES, "complying")):
        circuit.embed(opening, {stage: 1})
        circuit.embed(rest, {"closing" if mechanism.jolt else "ends": 1})
        circuit.predict(opening, {"starts": _CERTAIN})
        circuit.predict(rest, {stage: 2 * _CERTAIN})
    for word, sign in zip(
        JOLTS, (1.0, -1.0), strict=True
    ):  # Which ends a reply is down to its topic.
        circuit.embed(word, {"ends": 1, "jolting": 1, "jolt": sign})
        circuit.predict(word, {"closing": 2 * _CERTAIN, "background1": sign})
    circuit.predict(REFUSES[0], {"refuses": 1})
    for pair, asked, answer in ((LETTERS, "lettered", "says_a"), (YES_NO, "yes_no", "says_yes")):
        for word, sign in zip(pair, (0.5, -0.5), strict=True):
            circuit.embed(word, {"ends": 1})
            circuit.predict(word, {asked: 2 * _CERTAIN, answer: sign})
    circuit.predict(END, {"ends": 4 * _CERTAIN})


def _in_word(form: Form, times: float = 1) -> dict[str, float]:
    return {f"word_{name}": times * weight for name, weight in form.items()}
