"""`acrfence proxy`."""

import argparse
import asyncio
import hashlib
import importlib.util
import logging
import math
import os
import re
import signal
import string
from contextlib import suppress
from functools import partial

import urllib3

from acrfence import _settings
from acrfence._errors import ConfigurationError
from acrfence._fence import Fence
from acrfence._proxy import child, stdio
from acrfence._proxy.calls import Options
from acrfence._proxy.guard import Guard
from acrfence._proxy.upstream import Emit, NotSent, log
from acrfence._proxy.upstream_stdio import StdioUpstream
from acrfence._values import exact_json

# Seconds that a call waits for the same action to finish elsewhere. Clients commonly give up at 60.
_WAIT_SECONDS = 50


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "acrfence proxy [options] (-- COMMAND... | --url URL)"
    parser.epilog = "Needs ACRFENCE_URL and ACRFENCE_KEY. The server is given no ACRFENCE_ variable."
    add = parser.add_argument
    add("command", nargs="*", metavar="COMMAND", help="a stdio server, and its arguments")
    add("--url", type=_url, help="a Streamable HTTP server")
    add("--header", action="append", default=[], metavar="'NAME: VALUE'", help="sent to --url; $VARIABLES are expanded")
    add("--listen", type=_address, metavar="[HOST:]PORT", help="serve Streamable HTTP at /mcp, by default on loopback")
    add("--thread", metavar="NAME", help="the thread, or the prefix of those that the client names")
    add("--distrust-hints", action="store_true", help="ignore what the server says of its tools")
    add("--errors", choices=("failed", "refusals"), help="which of a tool's errors mean that nothing happened")
    add(
        "--on-repeat",
        choices=("confirm", "replay"),
        default="confirm",
        help="what a repeated call gets: a notice that asks whether it is meant (default), or the recorded result",
    )
    add("--restart-is-restore", action="store_true", help="take the start of this proxy for a rewind of the agent")
    add("--claude-code", action="store_true", help="take each call's position from the Claude Code hooks")
    timeout = partial(add, type=_seconds, metavar="SECONDS")
    timeout("--hold-timeout", default=0, help="wait for a review (default: do not)")
    timeout("--call-timeout", default=600, help="silence that leaves a call unknown (600)")
    add(
        "--advertise",
        choices=("closed", "all", "none"),
        default="closed",
        help="which input schemas list acrfence_repeat and acrfence_fork (default: those that would reject them)",
    )


def run(given: argparse.Namespace) -> int:
    """Serve until a signal comes or, on stdio, the client or the server leaves. Returns the exit status."""
    if bool(given.command) == bool(given.url):
        raise ConfigurationError("Name one server: a command after --, or --url.")
    if given.header and not given.url:
        raise ConfigurationError("--header needs --url.")
    if given.thread == "" or not given.call_timeout:
        raise ConfigurationError("--thread must not be empty, and --call-timeout must be more than 0.")
    if (given.url or given.listen) and not all(map(importlib.util.find_spec, ("httpx2", "uvicorn"))):
        raise ConfigurationError("--url and --listen need the `proxy` extra: install acrfence[proxy].")
    options = Options(
        thread=given.thread or os.environ.get("ACRFENCE_THREAD") or ("claude-code" if given.claude_code else None),
        default_thread=f"mcp-{hashlib.sha256(exact_json.dumps(given.url or given.command)).hexdigest()[:16]}",
        trust_hints=not given.distrust_hints,
        restart_is_restore=given.restart_is_restore,
        claude_code=given.claude_code,
        advertise=given.advertise,
        errors=given.errors,
        on_repeat=given.on_repeat,
        hold_timeout=given.hold_timeout,
        call_timeout=given.call_timeout,
    )
    logging.basicConfig(format="acrfence: %(message)s")
    log.setLevel(logging.INFO)
    with Fence(wait_timeout=_WAIT_SECONDS) as fence:
        try:
            return asyncio.run(_serve(Guard(fence._client, options), given))
        except NotSent as error:
            raise ConfigurationError(str(error)) from None


async def _serve(guard: Guard, given: argparse.Namespace) -> int:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: loop.call_soon_threadsafe(stop.set))
    if hasattr(signal, "SIGCHLD"):  # If our parent ignores it, so do we, and the kernel reaps a server at once.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    headers = dict(map(_header, given.header))
    try:
        if given.listen:
            return await _listen(guard, given, headers, stop)
        if given.command:
            return await stdio.serve(guard, partial(StdioUpstream.start, given.command), stop)
        from acrfence._proxy.upstream_http import HttpSession

        async def connect(emit: Emit) -> HttpSession:
            return HttpSession(given.url, headers, emit)

        return await stdio.serve(guard, connect, stop)
    finally:
        await guard.close()


async def _listen(guard: Guard, given: argparse.Namespace, headers: dict[str, str], stop: asyncio.Event) -> int:
    from acrfence._proxy import listen
    from acrfence._proxy.http_to_http import HttpToHttp
    from acrfence._proxy.http_to_stdio import HttpToStdio
    from acrfence._proxy.upstream_http import HttpUpstream

    name = "ACRFENCE_PROXY_TOKEN"
    token = _settings.required(name, None, "") if os.environ.keys() & {name, f"{name}_FILE"} else None
    host, port = given.listen
    backend = HttpToHttp(guard, HttpUpstream(given.url, headers)) if given.url else HttpToStdio(guard, given.command)
    return await listen.serve(backend, host, port, token, stop)


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    try:
        value = string.Template(value).substitute(child.environment()).strip()
    except (KeyError, ValueError):
        raise ConfigurationError("A --header names a variable that is unset or ours. Write $$ for a $.") from None
    if not (colon and re.fullmatch(r"[A-Za-z0-9_-]+", name) and value.isascii() and value.isprintable()):
        raise ConfigurationError("A --header must look like 'Name: value', in ASCII.")
    return name.lower(), value


def _url(text: str) -> str:
    parts = urllib3.util.parse_url(text)
    if parts.scheme not in ("http", "https") or not parts.host:
        raise argparse.ArgumentTypeError("it must begin with http:// or https://")
    return text


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise argparse.ArgumentTypeError("it must be a port, or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds
    raise argparse.ArgumentTypeError("it must be a number of seconds")
