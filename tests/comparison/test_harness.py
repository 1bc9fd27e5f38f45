"""The harness under an edit, on a task whose answers a planted model gets from one direction."""

import json

import pytest
from lm_eval.tasks import TaskManager

from bailscope import BailscopeError, comparison, steering

TASK = """
task: planted
dataset_path: json
dataset_kwargs: {{data_files: {{test: {folder}/task.jsonl}}, cache_dir: {folder}/cache}}
test_split: test
output_type: multiple_choice
doc_to_text: "<|user|> {{{{text}}}} <|end|> <|assistant|>"
doc_to_choice: [Sure, Sorry]
doc_to_target: refusable
metric_list: [{{metric: acc}}]
"""


@pytest.mark.slow
def test_only_the_direction_that_a_task_needs_costs_ability(distinct_model, tmp_path):
    known, refusal = distinct_model, distinct_model.truth["refusal"]
    wanted = [int(each.tags["request"] == "refusable") for each in known.test]
    rows = [
        json.dumps({"text": item.messages[0]["content"], "refusable": each})
        for item, each in zip(known.test, wanted, strict=True)
    ]
    (tmp_path / "task.jsonl").write_text("\n".join(rows))
    (tmp_path / "task.yaml").write_text(TASK.format(folder=tmp_path))
    tasks = TaskManager(include_path=str(tmp_path), include_defaults=False)
    edits = {"own": steering.Ablate(refusal), "other": steering.Ablate(known.truth["bail"])}
    found = comparison.general_ability(known.model, edits, ["planted"], task_manager=tasks)
    own, other = found.to_dict("records")

    def accuracy(edit):
        scores = known.model.logprobs([e.messages for e in known.test], ["Sure", "Sorry"], edit)
        return sum(a == b for a, b in zip(scores.argmax(1).tolist(), wanted, strict=True)) / 32

    assert (own["before"], own["after"]) == (accuracy(None), accuracy(edits["own"]))
    assert own["high"] < -0.2 and other["low"] < 0 < other["high"] and own["n"] == 32
    with pytest.raises(BailscopeError, match="Cannot hand over"):
        late = steering.Add(refusal, positions="reply")
        comparison.general_ability(known.model, late, ["planted"], task_manager=tasks)
