"""The builder makes steps without pydantic's checks. They must still be ordinary models."""

import copy
import pickle

import pytest
from pydantic import ValidationError

from tests.support import Conversation


@pytest.fixture
def run():
    return Conversation().call("lookup", {"order_id": "ORD-1"}, "Shipped.").finish()


def test_a_built_step_equals_its_validated_twin_and_its_copies(run):
    for step in run.steps:
        twin = type(step).model_validate(step.model_dump())
        assert step.model_dump_json() == twin.model_dump_json()
        assert step == twin == step.model_copy() == copy.deepcopy(step) == pickle.loads(pickle.dumps(step))


def test_a_priced_usage_stays_frozen(run):
    usage = run.turns[0].usage
    assert usage.cost_usd > 0
    with pytest.raises(ValidationError, match="frozen"):
        usage.cost_usd = 0
