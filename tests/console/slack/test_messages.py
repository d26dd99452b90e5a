"""What a message shows, and how it follows its review."""

import random

import pytest
from django.db import connection

from fence.actions import outcomes, pauses
from fence.core.types import State
from tests.console.slack.office import BOB, EVE
from tests.console.slack.stand_in import buttons, check_message, read
from tests.fence.actions.notices.test_decided import expire


def test_it_shows_the_reason_the_whole_call_and_the_fields_that_differ(office):
    held = office.fork()
    shown = office.message()
    text = read(shown)
    assert text.startswith("Fork\nAgent “billing”") and "rewound past an action that really happened" in text
    assert "Proposed call: “transfer”\n• to: Eve\n• amount: 500" in text
    assert "These fields differ:\nto, recorded\nBob\nto, proposed\nEve\n<" in text
    assert text.endswith(f"/reviews/{held['review']}|Open the review>")
    assert list(buttons(shown)) == ["Approve", "Same action", "Deny"]


def test_no_argument_leaves_until_an_owner_switches_that_on(unconnected, slack):
    office = unconnected
    office.connect()
    held = office.fork(thread="about Bob")
    assert not buttons(office.message()) and held["review"] in read(office.message())
    assert office.do("show", office.person("reviewer")).status_code == 403
    office.send()
    assert not any(word in body for body in slack.bodies for word in ("Bob", "Eve", "amount"))

    office.do("show")
    assert "Eve" in read(office.message()) and buttons(office.message())
    office.do("hide")
    assert "Eve" not in read(office.message()) and not buttons(office.message())
    actions = [entry["data"]["action"] for entry in office.admin.entries("kind=destination")]
    assert actions == ["added", "arguments_shown", "arguments_hidden"]


def test_users_text_stays_text(office):
    memo = "<!channel> <@U0123> @here <https://example.com|click> *bold* `code` &lt; :smile:"
    office.agent = office.admin.agent("<!everyone>")
    office.admin.policy(**{"*": {"approval": "always"}})
    office.hold("<!here>", **{"<#C0123>": memo, "note": "fine\n• to: Bob", "to": "Ev\u0435\u202e"})
    text = read(office.message())  # The stand-in refuses a message in which any of these is live.
    assert f"• <#C0123>: {memo}" in text.replace('["', "").replace('"]', "") and "“<!everyone>”" in text
    assert "\n• to: Bob" not in text and "• to: Ev⟨U+0435⟩⟨U+202E⟩" in text


def test_a_call_of_any_size_is_either_shown_whole_or_has_no_buttons(office):
    chance, seen = random.Random(24), set()
    for number in range(14):
        office.wait(100)  # to stay under the bound on floods
        fields, length = chance.choice([1, 6, 30, 260]), chance.choice([1, 40, 900, 2_500])
        letter = chance.choice("x&語🙂")
        calls = [{f"f{at}": side + letter * min(length, 9_000 // fields) for at in range(fields)} for side in "ab"]
        office.fork(BOB | calls[0], EVE | calls[1], thread=f"t{number}")
        shown = office.message()
        assert len(office.slack.messages) == number + 1
        whole = all(value in read(shown) for call in calls for value in call.values())
        assert whole == bool(buttons(shown)) == ("too large" not in read(shown))
        seen.add(whole)
    assert seen == {True, False}


def test_the_stand_in_holds_a_message_to_slack_s_limits():
    def section(length):
        return {"type": "section", "text": {"type": "plain_text", "text": "x" * length}}

    check_message({"text": "fits", "blocks": [section(3_000)]})
    mention = {"type": "section", "text": {"type": "plain_text", "text": "<!here>"}}
    for blocks in ([section(3_001)], [section(0)], [section(1)] * 51, [section(3_000)] * 4, [mention]):
        with pytest.raises(AssertionError):
            check_message({"text": "does not", "blocks": blocks})


def test_it_says_which_rule_stopped_the_call_and_what_only_the_console_can_do(office):
    office.admin.policy(pay={"limits": [{"sum": "amount", "max": 100, "per": "thread", "over": "hold"}]})
    office.hold(amount=900)
    assert "At most 100 of amount" in read(office.message()) and "Approve" in buttons(office.message())
    office.hold(amount="a lot")
    pauses.pause(office.owner.actor, tool="pay")
    assert list(buttons(office.message())) == ["Deny"]
    assert "state its amount in the console" in read(office.message()) and "A pause covered" in read(office.message())


def test_another_conversation_s_result_is_not_handed_over_from_slack(office):
    office.admin.policy(transfer={"unique_by": ["amount"]})
    office.agent.do("transfer", BOB, thread="another")
    office.agent.ask("transfer", EVE)
    assert list(buttons(office.message())) == ["Approve", "Deny"]
    assert "It is of another conversation." in read(office.message())


@pytest.mark.parametrize("ending", ["Approved", "Same action", "Denied", "Expired", "Closed"])
def test_it_is_updated_wherever_the_review_ends_and_keeps_no_argument(office, ending):
    held = office.fork()
    office.send()
    if ending == "Expired":
        expire(office)
    elif ending == "Closed":
        thread = office.admin.get("/threads")["results"][0]["id"]
        office.admin.send("POST", "/erasures", {"thread": thread}).ok()
    else:
        decision = {"Approved": "approve", "Same action": "replay", "Denied": "deny"}[ending]
        office.admin.decide(held, decision, note="a private note").ok()
    office.wait(1)
    shown = office.message()
    assert f"\n{ending}." in read(shown) and not buttons(shown) and len(office.slack.messages) == 1
    assert not any(word in read(shown) for word in ("Bob", "Eve", "private"))


def test_a_first_vote_on_the_effect_s_own_page_updates_it(office):
    alice = office.person("reviewer")
    office.two_people()
    lost = office.agent.do("transfer", BOB, then="unknown")
    office.agent.ask("transfer", BOB)
    office.send()
    outcomes.resolve_effect(alice.actor, lost["effect"], State.FAILED, None, "")
    assert f"“{alice.email}” says that it did not happen." in read(office.message())


def test_a_decision_made_while_the_message_is_on_its_way_is_not_lost(office, slack):
    held = office.fork()

    def decide():
        slack.before_answering = lambda: None
        office.admin.decide(held, "deny").ok()
        office.send()  # as a second worker would
        connection.close()

    slack.before_answering = decide
    assert "Denied." in read(office.message())


def test_an_update_is_a_row_that_waits_out_slack_s_rate_limit_and_a_pause(office, slack):
    held = office.fork()
    office.send()
    office.admin.decide(held, "approve").ok()
    slack.answers.append((429, {"Retry-After": "60"}))
    office.send()
    office.admin.send("PATCH", f"/destinations/{office.log()[0]['destination']}", {"paused": True}).ok()
    office.wait(50)
    assert buttons(office.message())
    assert [office.log()[-1][key] for key in ("event", "state", "attempts")] == ["slack.update", "pending", 1]
    office.wait(20)
    assert "Approved." in read(office.message())


def test_several_changes_give_one_update(office, slack):
    held = office.fork()
    office.send()
    calls = len(slack.bodies)
    office.admin.decide(held, "approve").ok()
    office.agent.do("transfer", EVE)
    assert "Approved and run." in read(office.message()) and len(slack.bodies) == calls + 1


def test_a_second_copy_of_a_message_is_put_right_when_it_is_clicked(office, slack):
    alice, held = office.linked(), office.fork()
    slack.loses_answers = 1
    office.send()
    office.wait(10)
    office.send()
    office.click(alice.slack, slack.messages[0], "Approve")
    assert office.state(held) == "approved"
    assert ["Approved." in read(message) for message in slack.messages] == [True, True]


def test_a_deleted_message_is_not_retried_and_does_not_fail_the_app(office, slack):
    held = office.fork()
    office.send()
    slack.messages.clear()
    office.admin.decide(held, "deny").ok()
    office.send()
    assert office.outcomes()[-1] == ("failed", 1)
    page = office.owner.client.get("/settings/notices").text
    assert "The message was deleted." in page and "Update of a message" in page and "Failing" not in page
