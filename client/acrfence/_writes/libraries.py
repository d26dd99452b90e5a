"""The hooks in HTTP libraries. They sit beneath retries and redirects, so that they see each request that is sent.

Each looks up everything that it wraps before it changes anything, so a library is hooked wholly or not at all.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

from acrfence._writes import tally
from acrfence._writes.tally import Write

# Attributes of a library's connection or response.
_METHOD, _WRITE = "_acrfence_method", "_acrfence_write"
_KEY_HEADER = "idempotency-key"


@contextmanager
def _lost_on_error(write: Write | None) -> Iterator[None]:
    try:
        yield
    except GeneratorExit:  # The reader wanted no more of the body.
        raise
    except BaseException:
        if write:
            write.end("lost")
        raise


def hook_http_client(client: Any) -> None:
    """Covers urllib, urllib3, requests, botocore and stripe.

    A request begins at `send`, and not at `endheaders`, which Sentry binds early on botocore's connections.
    """
    kind = client.HTTPConnection
    real_putrequest, real_send, real_getresponse = kind.putrequest, kind.send, kind.getresponse

    @wraps(real_putrequest)
    def putrequest(connection: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        vars(connection).pop(_WRITE, None)
        vars(connection)[_METHOD] = method
        return real_putrequest(connection, method, *args, **kwargs)

    @wraps(real_send)
    def send(connection: Any, data: Any) -> Any:
        state = vars(connection)
        if (method := state.pop(_METHOD, None)) and (write := tally.begin(method)):
            state[_WRITE] = write
            write.has_key = isinstance(data, bytes) and f"\n{_KEY_HEADER}:".encode() in data[:16384].lower()
            if connection.sock is None and connection.auto_open:
                try:
                    connection.connect()  # `send` would, but its error would not say whether anything had gone out.
                except BaseException:
                    write.end("refused")
                    raise
        if (write := state.get(_WRITE)) is None:
            return real_send(connection, data)
        with _lost_on_error(write):
            return real_send(connection, data)

    @wraps(real_getresponse)
    def getresponse(connection: Any, *args: Any, **kwargs: Any) -> Any:
        if (write := vars(connection).pop(_WRITE, None)) is None:
            return real_getresponse(connection, *args, **kwargs)
        with _lost_on_error(write):
            response = real_getresponse(connection, *args, **kwargs)
        write.answered(response.status)
        if getattr(response, "fp", None):
            response.fp = _BodyFile(response.fp, write, is_framed=response.chunked or response.length is not None)
        return response

    kind.putrequest, kind.send, kind.getresponse = putrequest, send, getresponse


class _BodyFile:
    """The socket's file behind an http.client response. It notes a body that breaks off."""

    def __init__(self, file: Any, write: Write, *, is_framed: bool) -> None:
        self._file, self._write, self._is_framed = file, write, is_framed

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._file, name)
        return partial(self._read, name, found) if name in ("read", "read1", "readinto", "readline") else found

    def _read(self, name: str, read: Callable[..., Any], *args: Any) -> Any:
        with _lost_on_error(self._write):
            got = read(*args)
        wanted = args[0] if args else None
        if name == "readinto":
            is_short = not got and len(args[0]) > 0
        elif name == "read":
            is_short = len(got) < (wanted or 0)
        else:
            is_short = not got and wanted != 0
        if is_short and self._is_framed:
            self._write.end("lost")
        return got


def hook_httpcore(core: Any) -> None:
    """Covers httpx and httpx2, beneath the transports that OpenTelemetry wraps and unwraps."""
    real_handle, real_handle_async = core.ConnectionPool.handle_request, core.AsyncConnectionPool.handle_async_request
    unsent = (core.ConnectError, core.ConnectTimeout, core.PoolTimeout, core.ProxyError, core.UnsupportedProtocol)

    @contextmanager
    def sending(write: Write, request: Any) -> Iterator[None]:
        write.has_key = any(name.lower() == _KEY_HEADER.encode() for name, _ in request.headers)
        try:
            yield
        except BaseException as error:
            write.end("refused" if isinstance(error, unsent) else "lost")
            raise

    @wraps(real_handle)
    def handle_request(pool: Any, request: Any) -> Any:
        if (write := tally.begin(request.method.decode("latin-1"))) is None:
            return real_handle(pool, request)
        with sending(write, request):
            response = real_handle(pool, request)
        write.answered(response.status)
        response.stream = _BodyStream(response.stream, write)
        return response

    @wraps(real_handle_async)
    async def handle_async_request(pool: Any, request: Any) -> Any:
        if (write := tally.begin(request.method.decode("latin-1"))) is None:
            return await real_handle_async(pool, request)
        with sending(write, request):
            response = await real_handle_async(pool, request)
        write.answered(response.status)
        response.stream = _AsyncBodyStream(response.stream, write)
        return response

    core.ConnectionPool.handle_request = handle_request
    core.AsyncConnectionPool.handle_async_request = handle_async_request


class _Body:
    """The body of an httpcore response. It notes one that breaks off."""

    def __init__(self, stream: Any, write: Write) -> None:
        self._stream, self._write = stream, write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _BodyStream(_Body):
    def __iter__(self) -> Iterator[bytes]:
        with _lost_on_error(self._write):
            yield from self._stream


class _AsyncBodyStream(_Body):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        parts = aiter(self._stream)
        try:
            with _lost_on_error(self._write):
                async for part in parts:
                    yield part
        finally:
            if close := getattr(parts, "aclose", None):
                await close()


def hook_aiohttp(aiohttp: Any) -> None:
    connector, response_kind = aiohttp.BaseConnector, aiohttp.ClientResponse
    real_connect, real_start, real_read = connector.connect, response_kind.start, response_kind.read

    @wraps(real_connect)
    async def connect(self: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return await real_connect(self, req, *args, **kwargs)
        except BaseException:
            if write := tally.begin(req.method):
                write.end("refused")
            raise

    @wraps(real_start)
    async def start(response: Any, *args: Any, **kwargs: Any) -> Any:
        if (write := tally.begin(response.method)) is None:
            return await real_start(response, *args, **kwargs)
        write.has_key = _KEY_HEADER in response.request_info.headers
        setattr(response, _WRITE, write)
        with _lost_on_error(write):
            started = await real_start(response, *args, **kwargs)
        write.answered(response.status)
        return started

    @wraps(real_read)
    async def read(response: Any) -> Any:
        # A body that has arrived whole can still fail to be read, if the response was released first.
        if (write := getattr(response, _WRITE, None)) is None or response.content.is_eof():
            return await real_read(response)
        with _lost_on_error(write):
            return await real_read(response)

    connector.connect, response_kind.start, response_kind.read = connect, start, read
