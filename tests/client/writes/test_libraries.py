"""How the writes of real HTTP libraries are counted, and what their errors then say."""

import ssl
from contextlib import suppress

import pytest
import requests
import trustme

from acrfence._protocol.causes import describe
from acrfence._writes import Watch
from tests.client.writes.provider import LIBRARIES, RETRYING, TRANSPORTS, Provider, by_requests, nobody_listening

LOST = {"writes": {"lost": 1}, "uncertain": True}


def each_of(libraries, *names):
    return pytest.mark.parametrize("post", [libraries[name] for name in names or libraries], ids=names or libraries)


def watched(post, *arguments, **options):
    """The watch of a tool that makes any error into text."""
    with Watch() as watch, suppress(Exception):
        post(*arguments, **options)
    return watch


def facts(post, *arguments):
    """Of the error that this raises, both bare and wrapped by a tool."""
    with Watch() as watch, pytest.raises(Exception) as raised:
        post(*arguments)
    wrapped = RuntimeError("The shop said no.")
    wrapped.__cause__ = raised.value
    bare, outer = (
        {name: part for name, part in describe(error, watch).items() if name not in ("type", "message")}
        for error in (raised.value, wrapped)
    )
    assert bare == outer
    return bare


@each_of(LIBRARIES)
def test_a_success_is_accepted(answering, post):
    watch = watched(post, answering(200))
    assert (watch.counts(), watch.ended_lost) == ({"accepted": 1}, False)


@each_of(LIBRARIES)
def test_a_refusal_has_its_status_and_no_doubt(answering, post):
    for status in (400, 402, 429):
        assert facts(post, answering(status)) == {"status": status, "writes": {"refused": 1}}


@each_of(LIBRARIES)
def test_a_refused_connection_is_known_as_one(answering, post):
    with nobody_listening() as url:
        assert facts(post, url) == {"refused": True, "writes": {"refused": 1}}


@each_of(LIBRARIES)
def test_a_server_error_a_lost_connection_and_a_timeout_are_lost(answering, post):
    assert facts(post, answering(503)) == {"status": 503, **LOST}
    assert facts(post, answering("hang up")) == LOST
    assert facts(post, answering("silence"), 0.5) == LOST


@each_of(LIBRARIES)
@pytest.mark.parametrize("fault", ["cut body", "cut chunk"])
def test_a_response_whose_body_breaks_off_is_lost(answering, post, fault):
    watch = watched(post, answering(fault))
    assert (watch.counts(), watch.ended_lost) == ({"lost": 1}, True)


@each_of(LIBRARIES, "aiohttp", "httpx", "async httpx2", "requests", "urllib")
def test_a_refusal_of_the_page_that_follows_an_action_is_lost(answering, post):
    assert facts(post, answering(303, 404)) == {"status": 404, **LOST}


@each_of(LIBRARIES, "aiohttp", "httpx", "requests")
def test_a_request_that_is_sent_on_to_another_address_counts_once(answering, post):
    assert facts(post, answering(307, 404)) == {"status": 404, "writes": {"refused": 1}}


@each_of(RETRYING)
def test_a_refusal_of_a_library_s_own_retry_does_not_hide_the_lost_request(answering, post):
    expected = {"status": 429, "uncertain": True, "writes": {"lost": 1, "refused": 1}}
    assert facts(post, answering("hang up", 429)) == expected


def test_only_an_accepted_write_makes_up_for_a_lost_one(answering):
    assert watched(RETRYING["requests"], answering("hang up", 429)).ended_lost
    assert not watched(RETRYING["requests"], answering("hang up", 200)).ended_lost


@each_of(TRANSPORTS)
def test_a_conflict_over_an_idempotency_key_is_lost(answering, post):
    assert watched(post, answering(409), headers={"Idempotency-Key": "k"}).counts() == {"lost": 1}
    assert watched(post, answering(409)).counts() == {"accepted": 1}


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (422, b'{"status": 422, "errorCode": "704", "errorType": "validation"}'),
        (400, b'{"errors": [{"category": "INVALID_REQUEST_ERROR", "code": "IDEMPOTENCY_KEY_REUSED"}]}'),
        (400, b'{"error": {"errorId": "TransactionRequestIdempotencyKeyAlreadyExists"}}'),
        (422, b'{"code": "idempotency_key_reused"}'),
    ],
    ids=["Adyen", "Square", "Primer", "lower case"],
)
@each_of(LIBRARIES, "httpx", "requests")
def test_a_clash_of_keys_that_only_the_body_shows_is_lost(answering, post, status, body):
    assert facts(post, answering((status, body))) == {"status": status, **LOST}


def test_a_clash_of_keys_in_a_provider_s_own_library_is_lost(answering):
    in_progress = b'{"__type": "com.amazonaws.dynamodb.v20120810#TransactionInProgressException"}'
    assert facts(LIBRARIES["botocore"], answering((400, in_progress))) == {"status": 400, **LOST}
    reused = b'{"error": {"type": "idempotency_error", "message": "no"}}'
    assert facts(LIBRARIES["stripe"], answering((400, reused))) == {"status": 400, **LOST}


@pytest.fixture(scope="module")
def secure():
    """A provider behind TLS, and a context that trusts it."""
    authority, serving, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    with Provider(serving) as provider:
        yield provider, trusting


@each_of(TRANSPORTS)
@pytest.mark.parametrize("tunnelled", [False, True])
def test_tls_and_a_proxy_s_tunnel_change_no_count(answering, secure, post, tunnelled):
    provider, trusting = secure
    options = {"tls": trusting, "proxy": answering() if tunnelled else None}
    for answer, counted in ((200, "accepted"), (402, "refused"), ("hang up", "lost"), ("cut body", "lost")):
        assert watched(post, provider(answer), **options).counts() == {counted: 1}


@each_of(TRANSPORTS)
def test_a_failed_handshake_or_tunnel_has_sent_nothing(answering, secure, post):
    provider, trusting = secure
    for options in ({"tls": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, {"tls": trusting, "proxy": answering(503)}):
        assert watched(post, provider(), **options).counts() in ({}, {"refused": 1})
        assert provider.requests == []


def test_a_read_is_no_write(answering):
    assert watched(requests.get, answering(503)).counts() == {}


@each_of(TRANSPORTS)
def test_a_watched_request_is_the_same_request(answering, post):
    post(answering(), headers={"Idempotency-Key": "k"})
    watched(post, answering.url, headers={"Idempotency-Key": "k"})
    plain, seen = answering.requests
    assert seen == plain


def test_a_timeout_that_was_being_handled_casts_doubt(answering):
    def post_again():
        try:
            raise TimeoutError
        except TimeoutError:
            by_requests(answering(400))

    assert facts(post_again) == {"status": 400, "uncertain": True, "writes": {"refused": 1}}
