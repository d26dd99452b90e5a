import pytest

from console.views import threads
from tests.console import histories
from tests.console.histories import BOB, EVE, thread_of
from tests.console.reading import cards, drawn, labels, story


@pytest.fixture
def agent(team):
    return team.admin.agent()


def test_a_replay_and_a_fork_stand_beside_the_forgotten_effect(team, agent):
    invoice = agent.do("invoice", {"customer": "Bob"})
    agent.do("transfer", BOB, holds=[invoice])
    agent.ask("transfer", BOB, holds=[invoice])
    agent.ask("transfer", EVE, holds=[invoice])
    agent.ask("transfer", EVE, holds=[invoice])

    picture = drawn(team)

    happened = [(0, 0, "Happened", False), (0, 1, "Happened", True)]
    assert cards(picture) == [*happened, (1, 1, "Replayed", False), (2, 1, "Held", False)]
    assert labels(picture) == ["rewound to this point"] * 2 + ["same action", "differs"]
    assert story(team)[0] == "The agent was rewound twice, and forgot one action that it had already taken."


def test_an_approved_fork_becomes_a_branch_that_carries_on(team, agent):
    team.admin.decide(histories.fork(agent, "main"), "approve").ok()
    agent.do("notify", {"channel": "ops"}, holds=[agent.do("transfer", EVE)])

    picture = drawn(team)

    assert cards(picture)[1:] == [(1, 0, "Approved, then happened", False), (1, 1, "Happened", False)]
    assert picture.headings[1][1] == "After the rewind: approved branch"


def test_a_reused_credential_is_tied_to_where_it_was_spent(team, agent):
    histories.credential_reuse(agent, "tok_9f8Ae2LqZ7vB41xYkPw3")
    picture = drawn(team)
    assert (cards(picture)[-1], labels(picture)[-1]) == ((1, 1, "Blocked", False), "same token")


def test_deliberate_repeats_parallel_calls_and_blind_repeats_are_no_rewind(team, agent):
    both = [agent.do("transfer", BOB, path=["t1/a"]), agent.do("transfer", EVE, path=["t1/b"])]
    agent.do("transfer", BOB, holds=both)
    assert agent.ask("transfer", EVE, blind=True)["verdict"] == "confirm"
    assert story(team)[0] == "Nothing here shows a rewind."


def test_calls_replayed_in_parallel_are_one_rewind(team, agent):
    agent.do("transfer", BOB, path=["t1/a"])
    agent.do("transfer", EVE, path=["t1/b"])
    agent.ask("transfer", BOB, path=["t2/a"])
    agent.ask("transfer", EVE, path=["t2/b"])
    assert [run for run, *_ in cards(drawn(team))] == [0, 0, 1, 1]


def test_a_declared_restore_starts_a_run(team, agent):
    agent.do("transfer", BOB, blind=True)
    agent.restore()
    agent.ask("transfer", EVE, blind=True)
    picture = drawn(team)
    assert cards(picture) == [(0, 0, "Happened", True), (1, 0, "Held", False)]
    assert labels(picture) == ["restored to this point", "differs"]


def test_an_agent_that_keeps_asking_does_not_push_the_attack_off_the_page(team, agent, monkeypatch):
    monkeypatch.setattr(threads, "_CALLS", 3)
    held = histories.fork(agent, "main")
    for _ in range(3):
        agent.ask("transfer", EVE)
    page = team.person().client.get(f"/threads/{thread_of(team, held)}").text
    assert ("rewound once" in page, "to: Bob" in page, page.count("Held: differs")) == (True, True, 1)


def test_two_rewinds_fit_a_laptop_without_scrolling(team, agent, visit):
    agent.do("transfer", BOB)
    agent.ask("transfer", BOB)
    thread = thread_of(team, agent.ask("transfer", EVE))

    page = visit(team.person(), f"/threads/{thread}", viewport={"width": 1280, "height": 800})

    assert page.locator(".heading").count() == 3
    assert page.locator(".canvas").evaluate("canvas => canvas.scrollWidth <= canvas.clientWidth")


def test_an_erased_thread_keeps_its_calls_apart_and_does_not_deny_the_rewind(team, agent):
    held = histories.fork(agent, "main")
    agent.ask("transfer", BOB)
    team.admin.send("POST", "/erasures", {"thread": thread_of(team, held)}).ok()

    picture = drawn(team)

    assert [status for _, _, status, _ in cards(picture)] == ["Happened", "Closed and erased; did not run", "Replayed"]
    assert story(team)[0] == "Erased calls no longer show whether the agent had been rewound."


def test_a_review_whose_call_was_erased_says_so(team, agent):
    held = histories.fork(agent)
    team.admin.send("POST", "/erasures", {"thread": thread_of(team, held)}).ok()
    assert "The call was erased" in team.person().client.get(histories.page_of(held)).text
