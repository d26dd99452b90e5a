"""A loopback provider that gives scripted answers, a proxy in front of it, and one POST by each real HTTP library."""

import asyncio
import socket
import ssl
import threading
import urllib.request
from contextlib import contextmanager, suppress
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import boto3
import botocore.config
import httpx
import httpx2
import openai
import requests
import stripe
import urllib3

_REFUSAL = b'{"error": {"message": "no"}}'


class Provider(ThreadingHTTPServer):
    """An answer is a status, a (status, body), "hang up", "silence", "cut body" or "cut chunk". The default is 200."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.answers, self.requests = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def __call__(self, *answers):
        self.answers, self.requests = list(answers), []
        return self.url

    def posts(self):
        return sum(method == "POST" for method, *_ in self.requests)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers.items(), body))
        answer = self.server.answers.pop(0) if self.server.answers else 200
        if answer == "silence":
            self.rfile.read(1)  # until the client gives up
        elif answer == "cut body":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{")
        elif answer == "cut chunk":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n")
        elif answer != "hang up":
            status, body = answer if isinstance(answer, tuple) else (answer, _REFUSAL if answer > 200 else b"{}")
            self.send_response(status)
            self.send_header("Location", "/receipt")
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST

    def do_CONNECT(self):
        """As a proxy, it tunnels to the loopback port that is asked for, unless it has a status to answer with."""
        if self.server.answers:
            return self.send_error(self.server.answers.pop(0))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=_pump, args=(self.connection, far), daemon=True).start()
            _pump(far, self.connection)

    def log_message(self, *_):
        pass


def _pump(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@contextmanager
def nobody_listening():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@cache
def _trusting_nobody():
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def by_httpx(url, timeout=30, tls=None, proxy=None, headers=None, library=httpx):
    options = {"timeout": timeout, "follow_redirects": True, "verify": tls or _trusting_nobody(), "proxy": proxy}
    library.post(url, headers=headers, **options).raise_for_status()


def by_async_httpx(url, timeout=30, tls=None, proxy=None, headers=None, library=httpx):
    async def post():
        options = {"timeout": timeout, "follow_redirects": True, "verify": tls or _trusting_nobody(), "proxy": proxy}
        async with library.AsyncClient(**options) as client:
            (await client.post(url, headers=headers)).raise_for_status()

    asyncio.run(post())


def by_urllib(url, timeout=30, tls=None, proxy=None, headers=None):
    handlers = urllib.request.HTTPSHandler(context=tls or _trusting_nobody()), urllib.request.ProxyHandler({})
    request = urllib.request.Request(url, b"", headers or {})
    if proxy:
        request.set_proxy(proxy.removeprefix("http://"), "https")
    with urllib.request.build_opener(*handlers).open(request, timeout=timeout) as response:
        response.read()


def by_urllib3(url, timeout=30, tls=None, proxy=None, headers=None, retries=False):
    with (partial(urllib3.ProxyManager, proxy) if proxy else urllib3.PoolManager)(ssl_context=tls) as pool:
        response = pool.request("POST", url, timeout=timeout, retries=retries, headers=headers)
    if response.status >= 400:
        error = RuntimeError("The provider said no.")
        error.status = response.status
        raise error


def by_aiohttp(url, timeout=30, tls=None, proxy=None, headers=None):
    async def post():
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(timeout)) as session:
            response = await session.post(url, ssl=tls or True, proxy=proxy, headers=headers)
            response.raise_for_status()
            await response.read()

    asyncio.run(post())


def by_requests(url, timeout=30, retries=0):
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.post(url, timeout=timeout).raise_for_status()


_AWS = boto3.Session("testing", "testing", region_name="us-east-1")


def by_botocore(url, timeout=30, retries=0):
    config = botocore.config.Config(read_timeout=timeout, retries={"total_max_attempts": retries + 1})
    _AWS.client("sqs", endpoint_url=url, config=config).send_message(QueueUrl=url, MessageBody="hello")


def by_stripe(url, timeout=30, retries=0):
    options = {"max_network_retries": retries, "http_client": stripe.RequestsClient(timeout=timeout)}
    stripe.StripeClient("sk_test_12345", base_addresses={"api": url}, **options).v1.charges.create({"amount": 5})


def by_openai(url, timeout=30, retries=0):
    with openai.OpenAI(base_url=url, api_key="none", timeout=timeout, max_retries=retries) as client:
        client.batches.cancel("batch_1")


TRANSPORTS = {
    "aiohttp": by_aiohttp,
    "httpx": by_httpx,
    "async httpx": by_async_httpx,
    "httpx2": partial(by_httpx, library=httpx2),
    "async httpx2": partial(by_async_httpx, library=httpx2),
    "urllib": by_urllib,
    "urllib3": by_urllib3,
}
LIBRARIES = TRANSPORTS | {"botocore": by_botocore, "openai": by_openai, "requests": by_requests, "stripe": by_stripe}
# Each sends a lost request once more by itself.
RETRYING = {
    "botocore": partial(by_botocore, retries=1),
    "openai": partial(by_openai, retries=1),
    "requests": partial(by_requests, retries=urllib3.Retry(1, allowed_methods=None)),
    "stripe": partial(by_stripe, retries=1),
    "urllib3": partial(by_urllib3, retries=urllib3.Retry(1, allowed_methods=None)),
}
