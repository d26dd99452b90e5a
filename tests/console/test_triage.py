"""Finding and deciding reviews when there are many."""

import csv
import io
import re
from html import unescape

import pytest

from console.presenters.gist import brief
from fence.actions.access.tenants import update_tenant
from fence.core import limits
from fence.core.policy import Policy
from fence.queries import values
from tests.console import histories
from tests.console.histories import BOB, EVE, decide, page_of
from tests.console.people import Team
from tests.console.reading import listed, words
from tests.support.wire import said

TOKEN = "tok_9f8Ae2LqZ7vB41xYkPw3"


@pytest.fixture
def agent(team):
    return team.admin.agent("billing")


def state(team, held):
    return team.admin.get(page_of(held))["state"]


def together(person, keys, show="waiting"):
    """Opens the page that decides these together. Returns its text, and a function that presses one of its buttons."""
    page = person.client.get("/inbox/batch", {"show": show, "pick": keys}).text
    shown = re.findall(r'name="shown" value="([^"]+)"', page)

    def press(decision):
        form = {"shown": shown, "decision": decision, "note": "in bulk"}
        return person.client.post(f"/inbox/batch?show={show}", form, follow=True)

    return page, press


def test_each_list_is_filtered_and_searched(team, agent):
    support, alice, bob = team.admin.agent("support"), team.person("reviewer"), team.person("auditor")
    team.admin.policy(refund={"approval": "always"})
    fork = page_of(histories.fork(agent, "invoice-7"))
    refund = page_of(support.ask("refund", {"customer": "Zoë", "amount": "12.50"}, thread="ticket-9"))
    denied, approved = histories.fork(agent, "old"), histories.fork(support, "older", second=BOB | {"amount": 7})
    decide(team, alice, denied, "deny")
    team.admin.decide(approved, "approve").ok()
    charge = "/effects/" + agent.do("charge", BOB, then="unknown", thread="doubt")["effect"]
    mail = "/effects/" + support.do("mail", {"to": "al@example.com"}, then="unknown", thread="note")["effect"]
    past, doubts = {"show": "decided"}, {"show": "unknown"}
    expected = [
        ({"agent": agent.id}, [fork]),
        ({"tool": "refund"}, [refund]),
        ({"reason": "fork"}, [fork]),
        ({"thread": "ticket-9"}, [refund]),
        ({"since": "2020-01-01T00:00"}, [refund, fork]),
        ({"until": "2020-01-01T00:00"}, []),
        ({"q": "INVOICE"}, [fork]),
        ({"q": "Needs approval"}, [refund]),
        ({"q": "zoë"}, [refund]),
        ({"q": "12.5"}, [refund]),
        ({"q": "Eve", "agent": support.id}, []),
        ({"q": fork.split("/")[-1]}, [fork]),
        ({"q": "%"}, []),
        (past | {"decider": alice.email[:12]}, [page_of(denied)]),
        (past | {"q": "Denied"}, [page_of(denied)]),
        (past | {"q": "approved"}, [page_of(approved)]),
        (past | {"agent": support.id}, [page_of(approved)]),
        (doubts | {"agent": agent.id}, [charge]),
        (doubts | {"q": "al@EXAMPLE.com"}, [mail]),
        (doubts | {"q": "unknown outcome"}, [mail, charge]),
        (doubts | {"reason": "fork"}, []),
    ]
    assert [(query, listed(bob.client.get("/inbox", query))) for query, _ in expected] == expected


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/inbox?since=soon", 400),
        ("/inbox?agent=nobody", 400),
        ("/inbox?q=%00", 400),
        ("/inbox?q=(%5B%5C%22&decider=*%2B(", 200),
        ("/ledger?q=(%5B%5C%22%F0%9F%92%B6", 200),
        ("/inbox/next?after=x", 404),
        ("/inbox/batch", 200),
        ("/inbox/batch?pick=x", 404),
    ],
)
def test_a_mangled_filter_is_no_server_error(team, path, status):
    assert team.person().client.get(path).status_code == status


def test_the_reviews_of_one_rewind_stand_together(team, agent):
    first = histories.fork(agent, "rewound")
    between = histories.fork(agent, "another")
    second = agent.ask("notify", {"channel": "ops"}, thread="rewound")

    page = team.person().client.get("/inbox")

    assert listed(page) == [page_of(second), page_of(first), page_of(between)]
    assert words(page).count("2 reviews after one rewind of rewound") == 1


def test_in_bulk_each_review_is_bound_to_what_was_shown(team, agent):
    same, changed, taken = (histories.fork(agent, name) for name in ("same", "changed", "taken"))
    _, press = together(team.person("reviewer"), [held["review"] for held in (same, changed, taken)])
    agent.do("notify", {"channel": "ops"}, thread="changed", blind=True)
    agent.ask("transfer", EVE, thread="changed")
    team.admin.decide(taken, "deny").ok()

    told = words(press("approve"))

    assert [state(team, held) for held in (same, changed, taken)] == ["approved", "open", "denied"]
    for part in ("Approved 1.", "1 was left out. The review has changed", "The review is already denied"):
        assert part in told
    assert team.admin.get(page_of(same))["note"] == "in bulk"


def test_an_override_is_never_given_in_bulk_but_a_denial_is(team, agent):
    agent.do("charge", BOB, then="unknown", thread="doubt")
    alone = [
        histories.credential_reuse(agent, TOKEN),
        histories.ledger_rollback(team, agent),
        agent.ask("charge", BOB, thread="doubt"),
    ]
    page, press = together(team.person(), [held["review"] for held in alone])

    assert "Approve 0" in page
    for decision in ("approve", "replay"):
        assert "credential is never done in bulk" in words(press(decision))
        assert [state(team, held) for held in alone] == ["open"] * 3
    press("deny")
    assert [state(team, held) for held in alone] == ["denied"] * 3


def test_in_bulk_only_a_possible_repeat_is_called_the_same_action(team, agent):
    sent, reworded = {"to": "bob", "body": "Your order has shipped."}, {"to": "bob", "body": "We shipped your order."}
    unsure, different = histories.fork(agent, first=sent, second=reworded, tool="send"), histories.fork(agent)
    person = team.person("reviewer")
    assert "Same action for 1" in together(person, [unsure["review"]])[0]
    page, press = together(person, [unsure["review"], different["review"]])

    press("replay")

    assert ("Same action for" in page, state(team, unsure), state(team, different)) == (False, "replayed", "open")


def test_bulk_keeps_to_roles_tenants_and_the_two_person_rule(team, agent):
    first, second = team.person(), team.person("reviewer")
    update_tenant(first.actor, approvers=2)
    held = histories.fork(agent)
    form = {"shown": f"{held['review']} {team.admin.get(page_of(held))['fingerprint']}", "decision": "approve"}

    assert team.person("auditor").client.post("/inbox/batch", form).status_code == 403
    assert "no such review" in Team().person().client.post("/inbox/batch", form, follow=True).text
    assert "A second person must agree" in words(together(first, [held["review"]])[1]("approve"))
    assert state(team, held) == "open"
    together(second, [held["review"]])[1]("approve")
    assert state(team, held) == "approved"


def test_unknown_outcomes_are_resolved_together_unless_tried_again_since(team, agent):
    team.admin.policy(charge={"retry_safe": True})
    quiet, retried = (agent.do("charge", BOB, then="unknown", thread=name) for name in ("quiet", "retried"))
    _, press = together(team.person("reviewer"), [quiet["effect"], retried["effect"]], "unknown")
    agent.do("charge", BOB, then="unknown", thread="retried")

    assert "tried again since you read it" in words(press("failed"))
    assert [team.admin.get(f"/effects/{e['effect']}")["state"] for e in (quiet, retried)] == ["failed", "unknown"]


def test_next_review_follows_the_filter_and_passes_over_a_colleagues(team, agent):
    oldest, taken = histories.fork(agent), histories.fork(agent)
    histories.fork(team.admin.agent("support"))
    middle, newest = histories.fork(agent), histories.fork(agent)
    me, colleague, place = team.person("reviewer"), team.person("reviewer"), f"show=waiting&agent={agent.id}"
    colleague.client.post(f"/inbox/open/{taken['review']}")

    def deny_and_go_on(held):
        form = {"decision": "deny", "fingerprint": team.admin.get(page_of(held))["fingerprint"]}
        page = me.client.post(f"{page_of(held)}?{place}", form, follow=True).text
        return me.client.get(unescape(re.search(r'href="([^"]+)" autofocus', page)[1])).url

    assert deny_and_go_on(middle) == team.url(f"{page_of(oldest)}?{place}")
    assert deny_and_go_on(oldest) == team.url(f"{page_of(newest)}?{place}")
    assert deny_and_go_on(newest) == team.url(f"/inbox?{place}")
    assert f"{colleague.email} has this open" in words(me.client.get(page_of(taken)))
    colleague.client.post(f"/inbox/open/{taken['review']}", {"left": ""})
    assert me.client.get(f"/inbox/next?{place}&after={newest['review']}").url == team.url(f"{page_of(taken)}?{place}")


FILLER = {f"option_{letter}": letter for letter in "abcdefghijklmnopqrst"}


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        (FILLER | {"currency": "EUR", "amount": 70, "payee": "Acme"}, "payee: Acme, amount: 70 EUR, option_a: a, …"),
        ({"from_account": "1", "fee_amount": 2, "to_account": "DE89", "total": 9}, "to_account: DE89, total: 9,"),
        ({"items": [{"amount": 1}], "customer_id": "c1", "amount": "5.00"}, "customer_id: c1, amount: 5.00,"),
        (
            {"mode": "x", "amount": {"value": "10.00", "currency_code": "USD"}, "beneficiary": {"name": "Bo"}},
            "beneficiary.name: Bo, amount.value: 10.00 USD, mode: x",
        ),
        ({"end_to_end_id": "E1", "beneficiary": {"iban": "DE89", "name": "Bo"}}, "beneficiary.name: Bo, end_to_end_id"),
        ({"memo": "", "tags": [], "cc": None, "site": "a", "page": "b", "part": "c"}, "site: a, page: b, part: c"),
        ({"path": "a.txt", "mode": "w"}, "path: a.txt, mode: w"),
        ({"": 1, "to": "[secret:0feab2f0]", "amount": 3}, "amount: 3,"),
    ],
)
def test_a_call_is_summed_up_by_its_payee_and_amount(arguments, start):
    assert brief("pay", arguments, Policy()).startswith(start)


def test_unknown_outcomes_count_in_the_badge_and_the_overview(team, agent):
    client = team.person().client
    for name in ("a", "b"):
        agent.do("charge", BOB, then="unknown", thread=name)

    inbox = words(client.get("/inbox"))
    assert ("All clear" in inbox, "2 outcomes are in doubt" in inbox) == (False, True)
    assert '<dd id="doubts">2</dd>' in client.get("/overview").text
    agent.ask("charge", BOB, thread="a")
    histories.fork(agent)
    assert client.get("/attention").json() == {"waiting": 2, "unknown": 2, "total": 3, "alarm": None, "alerts": 0}


def test_a_payment_leads_to_its_review_and_both_approvers(team, agent):
    first, second = team.person(), team.person("reviewer")
    update_tenant(first.actor, approvers=2)
    held = histories.fork(agent, "main")
    decide(team, first, held, "approve", note="Invoice checked")
    assert re.search(f"1 of 2.*Approved by {first.email}: “Invoice checked”", words(second.client.get("/inbox")))
    decide(team, second, held, "approve", note="Agreed")
    paid = agent.do("transfer", EVE)

    effect, review = second.client.get(f"/effects/{paid['effect']}"), second.client.get(page_of(held))

    assert (f'href="{team.url(page_of(held))}"' in effect.text, f"/effects/{paid['effect']}" in review.text) == (
        True,
        True,
    )
    for page in (effect, review):
        assert re.search(
            f"{first.email} gave the first approval .*Invoice checked.*{second.email}.*Agreed", words(page)
        )
    assert listed(second.client.get("/inbox", {"show": "decided", "decider": first.email})) == [page_of(held)]
    assert len(listed(second.client.get("/ledger", {"q": "approved", "verdict": ""}))) == 4  # with its use and verdict


def test_the_first_word_that_an_effect_did_not_happen_stays_on_its_page_and_in_the_search(team, agent):
    first, second = team.person(), team.person("reviewer")
    update_tenant(first.actor, approvers=2)
    path = f"/effects/{agent.do('charge', BOB, then='unknown')['effect']}"
    first.client.post(path, {"outcome": "failed", "note": "Not at the bank"})

    found = second.client.get("/inbox", {"show": "unknown", "decider": first.email})
    assert (listed(found), "1 of 2" in found.text) == ([path], True)
    page = words(second.client.post(path, {"outcome": "failed"}, follow=True))
    assert re.search(
        f"{first.email} said first that it did not happen.*Not at the bank.*{second.email} said that", page
    )


def test_a_call_is_found_by_an_argument_but_never_by_a_secret(team, agent):
    client = team.person("auditor").client
    call = {"to": "Acme GmbH", "amount": 1250, "idempotency_key": "k-7f3a", "pin": "4821", "card": "4242424242424242"}
    agent.do("transfer", call)
    agent.do("transfer", BOB, thread="other")
    Team().admin.agent().do("transfer", call)
    expected = {"Acme GmbH": 1, "acme gmbh": 1, "Acme": 1, "1250.00": 1, "k-7f3a": 1, "4821": 0, call["card"]: 0}

    assert {text: len(listed(client.get("/ledger", {"q": text}))) for text in expected} == expected
    thread = team.admin.get("/effects")["results"][-1]["thread"]
    team.admin.send("POST", "/erasures", {"thread": thread}).ok()
    assert listed(client.get("/ledger", {"q": "Acme GmbH"})) == []


def test_a_value_is_found_as_people_spell_it(team, agent):
    client = team.person("auditor").client
    agent.do("pay", {"to": "Zoë Müller", "iban": "DE89 3704 0044 0532 0130 00", "amount": 12500, "otp": "482113"})
    agent.do("pay", {"to": "Bob", "amount": "€1.234,50", "invoice": "INV-1042"}, thread="other")
    first = ["zoe muller", "DE89370400440532013000", "0532 0130", "12,500.00", "12.500,00", "€12 500", "12500 EUR"]
    expected = dict.fromkeys([*first, "1234.5", "1042"], 1) | dict.fromkeys(["500", "12.5", "482113", "secret"], 0)

    assert {text: len(listed(client.get("/ledger", {"q": text}))) for text in expected} == expected


def test_a_search_that_stops_short_says_so_and_can_go_on(team, agent, monkeypatch):
    monkeypatch.setattr(limits, "CALLS_SEARCHED", 2)
    monkeypatch.setattr(values, "_BATCH_ROWS", 1)
    for number, call in enumerate((EVE, BOB, BOB)):
        agent.do("transfer", call, thread=f"job-{number}")
    client = team.person().client

    first = client.get("/ledger", {"q": "Eve "}, follow=True)
    further = client.get("/ledger" + unescape(re.search(r'href="([^"]+)">Search further back', first.text)[1]))

    assert (len(listed(further)) - len(listed(first)), "further back" in further.text) == (1, False)


def test_the_ledger_is_searched_by_part_of_an_address_and_by_label(team, agent):
    alice = team.person("reviewer")
    team.admin.policy(refund={"approval": "always"})
    decide(team, alice, agent.ask("refund", BOB), "deny")
    doubt = agent.do("charge", BOB, then="unknown", thread="doubt")
    team.admin.resolve(doubt, "failed").ok()
    expected = {alice.email.split("@")[0][3:]: 2, "Needs approval": 2, "It did not happen": 1, "actor": 0}

    assert {text: len(listed(alice.client.get("/ledger", {"q": text}))) for text in expected} == expected


def test_every_row_of_the_csv_names_its_thread(team, agent):
    person = team.person()
    decide(team, person, histories.fork(agent, "invoice-7"), "approve")
    assert said(agent.ask("transfer", EVE, thread="invoice-7")) == "execute approved"

    text = person.client.post("/ledger/export", {"format": "csv"}).getvalue().decode("utf-8-sig")

    named = {(row["kind"], row["thread_name"]) for row in csv.DictReader(io.StringIO(text)) if row["thread"]}
    assert named == {(kind, "invoice-7") for kind in ("verdict", "outcome", "decision", "review")}
