"""An edited trace through nnsight's stand-in for NDIF, from a model with no weights loaded."""

import sys

import pytest
import torch
from nnsight import TransformersModel
from nnsight.schema.request import RequestModel

from bailscope import BailscopeError, directions, steering
from helpers import tiny

local, folder = tiny.model("gemma2"), tiny.save(sys.argv[1], family="gemma2")
found = directions.fit(local, ["yes"], ["no"], layer=1)
tokens = torch.tensor([tiny.Plain(local).prompt("Hi")])
unloaded = TransformersModel(folder, task="text-generation", tokenizer=tiny.tokenizer())
with pytest.raises(BailscopeError, match="no weights here"):
    steering.to_nnsight(steering.Ablate(found), unloaded, remote="local")

edit = steering.Ablate(found, allow_other_model=True) >> steering.Add(tiny.vector(), 2, 1)
edit >>= steering.Clamp(tiny.vector(1), 3, 2)
edited = steering.to_nnsight(edit, unloaded, remote="local")

# The stand-in runs the objects that it was given, so the test also runs those that it unpacked.
unpacked, deserialize = [], RequestModel.deserialize
RequestModel.deserialize = lambda *args, **options: (
    unpacked.append(deserialize(*args, **options)) or unpacked[-1]
)
with edited.trace(tokens, remote="local"):
    logits = edited.output.logits.save()
with unpacked[0].envoy.trace(tokens):
    again = unpacked[0].envoy.output.logits.save()

expected = local.logprobs(["Hi"], ["Y"], edit)[0, 0]
(answer,) = local.tokenizer.encode("Y")
for each in (logits, again):
    torch.testing.assert_close(each[0, -1].log_softmax(-1)[answer], expected, atol=1e-4, rtol=0)
assert abs(local.logprobs(["Hi"], ["Y"])[0, 0] - expected) > 0.01
