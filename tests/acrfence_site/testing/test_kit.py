import os
from decimal import Decimal

import pytest

from acrfence import Denied, Fence, Held
from acrfence_site.testing.kit import KitFence


def payer(fence, paid, fails=()):
    @fence.tool
    def pay(to: str, amount: int) -> Decimal:
        paid.append(to)
        if len(paid) in fails:
            raise TimeoutError
        return Decimal(amount)

    def call(to):
        with fence.thread("job", on_repeat="replay"):
            return pay(to, 5)

    return call


def held(call, to):
    with pytest.raises(Held) as stopped:
        call(to)
    return stopped.value


def test_each_fence_has_a_tenant_of_its_own_and_puts_the_environment_back(fence, acrfence_server):
    paid, before = [], dict(os.environ)
    payer(fence, paid)("Bob")
    payer(Fence(), paid)("Bob")
    with KitFence(acrfence_server) as other:
        assert other.effects() == []
        payer(other, paid)("Bob")
    assert (paid, dict(os.environ)) == (["Bob", "Bob"], before)
    assert [effect["arguments"] for effect in fence.effects()] == [{"to": "Bob", "amount": 5}]


def test_a_fence_that_was_made_before_the_test_is_adopted_and_given_back(fence, acrfence_server):
    existing, paid = Fence("http://127.0.0.1:1"), []
    call = payer(existing, paid)
    with KitFence(acrfence_server) as other:
        other.adopt(existing)
        call("Bob")
        assert len(other.effects()) == 1
    assert (repr(existing), fence.effects()) == ("Fence('http://127.0.0.1:1')", [])


def test_a_policy_is_a_document_or_a_file_and_a_bad_one_names_its_line(fence, tmp_path):
    call, file = payer(fence, []), tmp_path / "policy.yaml"
    file.write_text("tools:\n  pay:\n    aproval: always\n")
    with pytest.raises(ValueError, match=r"policy\.yaml.*3"):
        fence.set_policy(file)
    file.write_text("tools:\n  pay:\n    approval: always\n")
    fence.set_policy(file)
    assert held(call, "Bob").reason == "approval_required"
    fence.set_policy({"tools": {}})
    assert call("Bob") == 5


def test_a_review_is_approved_or_denied_by_its_hold_or_as_the_only_one(fence):
    fence.set_policy({"tools": {"pay": {"approval": "always"}}})
    paid = []
    call = payer(fence, paid)
    bob, _ = held(call, "Bob"), held(call, "Carol")
    with pytest.raises(LookupError, match="2 reviews are open"):
        fence.approve()
    fence.approve(bob)
    fence.deny(message="Not Carol.")
    call("Bob")
    with pytest.raises(Denied, match="Not Carol"):
        call("Carol")
    assert (paid, fence.reviews(), len(fence.reviews(None))) == (["Bob"], [], 2)


def test_an_unknown_outcome_is_resolved_either_way(fence):
    paid = []
    call = payer(fence, paid, fails=(1, 2))
    with pytest.raises(LookupError, match="found 0"):
        fence.resolve(happened=True)
    with pytest.raises(TimeoutError):
        call("Bob")
    fence.resolve(happened=False)
    with pytest.raises(TimeoutError):
        call("Bob")
    fence.resolve(held(call, "Bob"), happened=True, result=Decimal("4.50"))
    assert (call("Bob"), paid) == (Decimal("4.50"), ["Bob", "Bob"])


def test_a_test_can_approve_with_undo_and_settle_a_lost_undo(fence):
    def lost(done):
        paid.append(f"back from {done.arguments['to']}")
        raise TimeoutError

    call = payer(fence, paid := [])
    fence.declare("pay", undo=lost)
    call("Bob")
    fence.restored("job")
    fence.approve(held(call, "Eve"), undo=True)
    fence.resolve(held(call, "Eve"), happened=True)
    call("Eve")
    assert paid == ["Bob", "back from Bob", "Eve"]
