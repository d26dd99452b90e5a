"""The SDK must understand each way in which a gateway may frame a response, and take no broken one for whole."""

import datetime
import socket
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from acrfence import FenceUnavailable
from acrfence._protocol.http import Http

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b'Content-Length: 7\r\n\r\n{"a":1}'


@contextmanager
def answering(*connections, tls=None):
    """Each argument lists the raw answers of one connection, which is then closed."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            for answers in connections:
                plain = listener.accept()[0]
                with suppress(OSError), plain, tls.wrap_socket(plain, server_side=True) if tls else plain as peer:
                    for answer in answers:
                        peer.recv(65536)
                        peer.sendall(answer)

        threading.Thread(target=serve, daemon=True).start()
        origin = "https://localhost" if tls else "http://127.0.0.1"
        http = Http(f"{origin}:{listener.getsockname()[1]}", lambda *_: "Bearer x", 20)
        yield http
        http.close()


@pytest.mark.parametrize(
    "answer",
    [
        SIZED,
        b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" + SIZED,
        OK + b'transfer-encoding: Chunked\r\n\r\n4;x=y\r\n{"a"\r\n3\r\n:1}\r\n0\r\nTrailer: z\r\n\r\n',
    ],
)
def test_a_framed_answer_leaves_the_connection_ready_for_the_next(answer):
    with answering([answer, answer]) as http:
        assert [http.send("GET", "/x"), http.send("GET", "/x")] == [{"a": 1}] * 2


@pytest.mark.parametrize(
    "answer", [b'HTTP/1.0 200 OK\r\n\r\n{"a":1}', SIZED.replace(OK, OK + b"Connection: close\r\n")]
)
def test_a_connection_that_the_server_ends_is_not_used_again(answer):
    with answering([answer], [SIZED]) as http:
        assert [http.send("GET", "/x"), http.send("GET", "/x")] == [{"a": 1}] * 2


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"SSH-2.0\r\n",
        OK,
        SIZED[:-1],
        OK + b"Content-Length: -1\r\n\r\n{}",
        OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n",
    ],
)
def test_an_answer_that_is_cut_off_or_malformed_is_no_answer(answer):
    with answering([answer]) as http, pytest.raises(FenceUnavailable, match="cannot be reached"):
        http.send("GET", "/x")


@pytest.mark.parametrize("answer", [SIZED[:-1], OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n"])
def test_a_download_that_is_cut_off_says_so(answer):
    with answering([SIZED, answer]) as http:
        headers, chunks = http.stream("/x")
        assert (headers["content-length"], b"".join(chunks)) == ("7", b'{"a":1}')
        with pytest.raises(FenceUnavailable, match="cut off"):
            list(http.stream("/x")[1])


def tls_context(tmp_path):
    """A server's context for localhost, and the file of its certificate."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    pem = tmp_path / "server.pem"
    pem.write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        + key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    return tls, pem


def test_tls_works_and_checks_the_certificate(tmp_path, monkeypatch):
    tls, pem = tls_context(tmp_path)
    with answering([], [SIZED, SIZED], tls=tls) as http:
        with pytest.raises(FenceUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
            http.send("GET", "/x")
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert [http.send("GET", "/x"), http.send("GET", "/x")] == [{"a": 1}] * 2
