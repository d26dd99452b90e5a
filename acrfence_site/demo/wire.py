"""JSON requests among the demo's processes, on loopback."""

import json
from contextlib import closing
from http.client import HTTPConnection
from typing import Any

Document = dict[str, Any]


def post(port: int, route: str, body: Document) -> Document:
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST", route, json.dumps(body).encode())
        answer: Document = json.load(connection.getresponse())
        return answer
