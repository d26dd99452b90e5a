"""Declarations alone finish a lost response or a refusal, with the real stripe and boto3 against local providers."""

from collections import Counter
from uuid import uuid4

import boto3
import botocore.config
import botocore.exceptions
import pytest
import stripe
from moto.server import ThreadedMotoServer

from acrfence import Happened, NotHappened
from tests.client.relay import Relay
from tests.client.world import step

pytestmark = pytest.mark.filterwarnings("ignore:Bare functions are deprecated")

LOSSES = ["lose answer", "lose request"]


class Shop:
    """localstripe ignores idempotency keys, so a charge carries its key as metadata, and a check looks for it."""

    def __init__(self, fence, relay):
        self.api = stripe.StripeClient("sk_test_12345", base_addresses={"api": relay.url}, max_network_retries=0).v1
        self.customer = self.api.customers.create({"email": "ann@example.com"}).id

        @fence.tool(errors="refusals", key="key", check=self.find, settle=0)
        def charge(amount: int, key: str) -> str:
            fields = {"customer": self.customer, "amount": amount, "currency": "usd", "metadata": {"key": key}}
            return self.api.charges.create(fields, {"idempotency_key": key}).id

        self.charge = charge

    def use_card(self, number):
        token = self.api.tokens.create({"card": {"number": number, "exp_month": 1, "exp_year": 2040, "cvc": "123"}})
        card = self.api.customers.payment_sources.create(self.customer, {"source": token.id})
        self.api.customers.update(self.customer, {"default_source": card.id})

    def paid(self):
        charges = self.api.charges.list({"customer": self.customer, "limit": 100}).data
        return [each for each in charges if each.status == "succeeded"]

    def find(self, attempt):
        return next((Happened(each.id) for each in self.paid() if each.metadata["key"] == attempt.key), NotHappened())


@pytest.mark.parametrize("fault", [*LOSSES, "declined"])
def test_stripe_charges_once_with_no_review(world, fence, localstripe_port, fault):
    with Relay(localstripe_port) as relay:
        shop, declined = Shop(fence, relay), fault == "declined"
        shop.use_card("4000000000000341" if declined else "4242424242424242")
        relay.faults["charges"] = [] if declined else [fault]
        with pytest.raises(stripe.CardError if declined else stripe.APIConnectionError):
            step(fence, shop.charge, 500)
        assert (world.states(), len(shop.paid())) == (["failed" if declined else "unknown"], fault == "lose answer")
        shop.use_card("4242424242424242")
        assert [step(fence, shop.charge, 500)] == [each.id for each in shop.paid()]
    assert world.reviews() == []


@pytest.fixture(scope="module")
def moto_port():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


def aws(service, relay):
    session = boto3.Session("testing", "testing", region_name="us-east-1")
    config = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={})
    return session.client(service, endpoint_url=relay.url, config=config)


@pytest.mark.parametrize("fault", [*LOSSES, "no such queue"])
def test_a_queue_that_deduplicates_gets_one_message_with_no_review(world, fence, moto_port, fault):
    with Relay(moto_port) as relay:
        sqs, name = aws("sqs", relay), f"{uuid4()}.fifo"
        queue, refused = f"{relay.url}/123456789012/{name}", fault not in LOSSES

        @fence.tool(errors="refusals", key="key")
        def enqueue(order: str, key: str) -> None:
            sqs.send_message(QueueUrl=queue, MessageBody=order, MessageGroupId="orders", MessageDeduplicationId=key)

        def create():
            sqs.create_queue(QueueName=name, Attributes={"FifoQueue": "true"})

        if not refused:
            create()
            relay.faults[""] = [fault]
        with pytest.raises(botocore.exceptions.ClientError if refused else botocore.exceptions.ConnectionClosedError):
            step(fence, enqueue, "A-7")
        assert world.states() == ["failed" if refused else "unknown"]
        create()
        with fence.thread("job", receipts=[], on_repeat="run"):
            enqueue("A-7")
            enqueue("A-8")
            enqueue("A-8")  # on purpose, so under another key
        received = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10)["Messages"]
    assert Counter(each["Body"] for each in received) == {"A-7": 1, "A-8": 2}
    assert world.reviews() == []


@pytest.mark.parametrize("fault", [*LOSSES, "no such stream"])
def test_a_stream_that_can_be_searched_gets_one_record_with_no_review(world, fence, moto_port, fault):
    with Relay(moto_port) as relay:
        kinesis, stream, refused = aws("kinesis", relay), str(uuid4()), fault not in LOSSES

        def records():
            start = {"ShardId": "shardId-000000000000", "ShardIteratorType": "TRIM_HORIZON"}
            iterator = kinesis.get_shard_iterator(StreamName=stream, **start)["ShardIterator"]
            return [each["SequenceNumber"] for each in kinesis.get_records(ShardIterator=iterator)["Records"]]

        def publish(event: str) -> str:
            return kinesis.put_record(StreamName=stream, Data=event, PartitionKey="orders")["SequenceNumber"]

        publish = fence.tool(publish, name="kinesis_publish")
        fence.declare("kinesis_*", errors="refusals", settle=0)
        fence.declare("kinesis_publish", check=lambda attempt: next(map(Happened, records()), NotHappened()))
        if not refused:
            kinesis.create_stream(StreamName=stream, ShardCount=1)
            relay.faults[""] = [fault]
        with pytest.raises(botocore.exceptions.ClientError if refused else botocore.exceptions.ConnectionClosedError):
            step(fence, publish, "shipped")
        assert world.states() == ["failed" if refused else "unknown"]
        if refused:
            kinesis.create_stream(StreamName=stream, ShardCount=1)
        assert [step(fence, publish, "shipped")] == records()
    assert world.reviews() == []
