"""The index finds every effect that a call may repeat, however it is spelt and whichever release filed it."""

import pytest

from fence.core.arguments import match_index
from fence.core.arguments.match_index import Filing
from fence.core.arguments.profile import profile_call
from fence.core.policy import ToolPolicy


def pay(to, amount):
    return profile_call("pay", {"to": to, "amount": amount}, None, bytes(32))


def finds(filing, profile):
    probes = match_index.probes(profile, ToolPolicy(), filing.new_shapes)
    return any((probe.shape, probe.match) == (filing.shape, filing.match) for probe in probes)


@pytest.mark.parametrize(
    ("to", "amount", "found"),
    [("Bob", "1,500", True), ("bob", "$1500", True), ("Bob", 1500, True), ("Bob", 1600, False)],
)
def test_another_spelling_finds_the_effect(to, amount, found):
    assert finds(match_index.file(pay("Bob", "1,500"), {}), pay(to, amount)) == found


def test_an_effect_that_a_release_filed_by_its_exact_values_is_found():
    shapes = {"pay": [[4687486395828818928, 5583852692954103427]]}
    released = Filing(-8837472180184285060, 7900476365207990217, [6858600273052244274, -3631499214688514912], shapes)

    assert (finds(released, pay("Bob", "1,500")), finds(released, pay("Eve", "1,500"))) == (True, False)
