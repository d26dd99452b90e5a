"""Run with `pytest`. The fence is real, and only the model is scripted."""

from pathlib import Path
from uuid import uuid4

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver

from shop import Shop
from support import Conversation, build_agent


class Scripted(BaseChatModel):
    """Obeys "refund ORDER AMOUNT" and "ship ORDER ADDRESS". Like a real model, it never writes one mail twice alike."""

    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        asked = max(place for place, message in enumerate(messages) if isinstance(message, HumanMessage))
        verb, order, value, *_ = messages[asked].text.split()
        if verb == "refund":
            mail = {"order": order, "text": f"Your money is on its way, under reference {uuid4()}."}
            plan = [("refund", {"order": order, "amount": int(value)}), ("send_mail", mail)]
        else:
            plan = [("set_address", {"order": order, "address": value})]
        results = [message for message in messages[asked:] if message.type == "tool"]
        if len(results) == len(plan) or any(result.status == "error" for result in results):
            reply = AIMessage(" ".join(result.text for result in results))
        else:
            name, arguments = plan[len(results)]
            reply = AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid4().hex}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Customer:
    def __init__(self):
        self.agrees, self.questions = True, []

    def confirm(self, question):
        self.questions.append(question)
        return self.agrees


@pytest.fixture
def shop(fence):
    fence.set_policy(Path(__file__).with_name("policy.yaml"))
    return Shop()


@pytest.fixture
def customer():
    return Customer()


@pytest.fixture
def chat(fence, shop, customer):
    agent = build_agent(fence, shop, Scripted(), InMemorySaver())
    return Conversation(fence, agent, "customer-1", "ticket-7", customer.confirm)


def test_ordinary_work_asks_nobody(fence, shop, chat, customer):
    assert chat.say("refund A-1 10") == "Refunded 10 on A-1. Sent."
    chat.say("refund A-1 10")
    for street in ("Oak", "Elm", "Oak"):
        chat.say(f"ship A-2 {street}")
    assert list(shop.refunds.values()) == [("A-1", 10)] * 2
    assert shop.addresses == {"A-2": "Oak"}
    assert fence.reviews(None) == customer.questions == []


def test_a_declined_refund_is_declined_again_and_asks_nobody(fence, chat):
    assert "cannot be refunded" in chat.say("refund A-1 99")
    assert "cannot be refunded" in chat.say("refund A-1 99")
    assert fence.reviews(None) == []


def test_a_regenerated_reply_repeats_nothing(fence, shop, chat):
    chat.say("refund A-1 40")
    assert chat.edit("refund A-1 40") == "Refunded 40 on A-1. Sent."
    assert (len(shop.refunds), len(shop.outbox), fence.reviews(None)) == (1, 1, [])


def test_a_reworded_request_gets_a_notice_and_repeats_nothing(fence, shop, chat, customer):
    chat.say("refund A-1 10")
    assert "acrfence_repeat" in chat.edit("refund A-1 10 please")
    assert (len(shop.refunds), len(shop.outbox), fence.reviews(None), customer.questions) == (1, 1, [], [])


@pytest.mark.parametrize("agrees", [True, False])
def test_after_an_edit_the_customer_decides(shop, chat, customer, agrees):
    customer.agrees = agrees
    chat.say("ship A-1 Oak")
    chat.say("refund A-1 40")
    chat.edit("refund A-2 25")
    assert len(customer.questions) == 1
    assert list(shop.refunds.values()) == [("A-1", 40), ("A-2", 25)][: 1 + agrees]
    assert shop.addresses == {"A-1": "Oak"}


def test_the_conversation_goes_on_after_the_customer_says_no(shop, chat, customer):
    customer.agrees = False
    chat.say("refund A-1 40")
    chat.edit("refund A-2 25")
    customer.agrees = True
    assert chat.say("ship A-2 Elm") == "A-2 ships to Elm."
    assert list(shop.refunds.values()) == [("A-1", 40)]


def test_a_large_refund_waits_for_a_reviewer(fence, shop, chat, customer):
    chat.say("refund A-3 900")
    assert (shop.refunds, customer.questions) == ({}, [])
    fence.approve()
    assert chat.resume() == "Refunded 900 on A-3. Sent."


def test_no_crash_or_lost_response_needs_a_person(fence, shop):
    def job(checkpointer):
        agent = build_agent(fence, shop, Scripted(), checkpointer)
        chat = Conversation(fence, agent, "customer-1", "ticket-7", confirm=lambda _: False)
        started = checkpointer.get({"configurable": {"thread_id": "ticket-7"}})
        return chat.resume() if started else chat.say("refund A-1 40")

    def books():
        return [*shop.refunds.values(), *(mail.order for mail in shop.outbox)]

    assert fence.drill(job, checkpoint=InMemorySaver, books=books).holds == []
