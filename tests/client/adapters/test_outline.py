"""What the model can see, by the published vectors and on random conversations."""

import copy
import json
import random

import pytest

from acrfence._adapters.outline import sight
from tests.client.adapters.manual import DOCS

VECTORS = json.loads((DOCS.parent / "reference/outline-vectors.json").read_text())


@pytest.mark.parametrize("vector", VECTORS, ids=[each["name"] for each in VECTORS])
def test_the_published_vectors_hold(vector):
    outline = copy.deepcopy(vector["outline"])
    assert sight(outline) == vector["sight"]
    assert outline == vector["outline"]


@pytest.mark.parametrize("ids", ["new", "reused", "left out"])
def test_as_many_of_this_requests_effects_are_hidden_as_the_model_cannot_see(ids):
    """Calls that are alike cannot be told apart, so the count for each payee is what must be right."""
    for seed in range(300):
        chance = random.Random(seed)
        stored = [
            {
                "request": "r1" if turn < 3 else "r2",
                "turn": turn,
                "id": "call_0" if ids == "reused" else f"call_{turn}",
                "tool": "pay",
                "arguments": chance.choice(["bob", "eve"]),
                "result": "success",
            }
            for turn in range(8)
        ]
        records = [call | {"effects": [f"{call['arguments']}{call['turn']}"]} for call in stored]
        kept = [call for call in stored if chance.random() < 0.6]
        shown = [call | {"id": ""} for call in kept] if ids == "left out" else kept

        hidden = sight({"request": "r2", "stored": stored, "shown": shown, "records": records})["hidden"]

        missing = [call["arguments"] for call in stored if call["request"] == "r2" and call not in kept]
        assert sorted(effect[:3] for effect in hidden) == sorted(missing), seed
