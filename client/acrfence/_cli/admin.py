"""The Bearer-token client that the `acrfence` commands share."""

import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from acrfence import _settings
from acrfence._errors import ConfigurationError, FenceUnavailable
from acrfence._protocol.http import Http
from acrfence._protocol.keys import AgentKey, public_jwk
from acrfence._values import exact_json

_READ_RETRY_SECONDS = 3


class Admin:
    """Reads ACRFENCE_URL and ACRFENCE_ADMIN_TOKEN. Routes are relative to /api/v1, and may have a query."""

    def __init__(self, url: str | None = None, token: str | None = None, *, timeout: float = 60) -> None:
        url = _settings.fence_url(url)
        secret = _settings.required("ACRFENCE_ADMIN_TOKEN", token, "`acrfence-server tenant create` prints one.")
        if not (secret.isascii() and secret.isprintable()):
            raise ConfigurationError("ACRFENCE_ADMIN_TOKEN holds characters that no token has.")
        self._http = Http(url, lambda *_: f"Bearer {secret}", timeout)
        self.url = self._http.url

    def send(self, method: str, route: str, body: exact_json.Json = None) -> dict[str, Any]:
        """Only reads are retried: a write whose answer was lost may have been made."""
        retry_until = time.monotonic() + _READ_RETRY_SECONDS if method == "GET" else 0
        return self._http.send(method, route, b"" if body is None else exact_json.dumps(body), retry_until=retry_until)

    def download(self, route: str) -> tuple[Mapping[str, str], Iterator[bytes]]:
        """The headers of a GET, and its body in chunks."""
        return self._http.stream(route)

    def agent_id(self, name: str) -> str:
        found = self.send("GET", f"/agents?{urlencode({'name': name}, errors='replace')}")["results"]
        if len(found) != 1 or found[0]["name"] != name:
            raise ConfigurationError(f"This tenant has no agent named {name!r}.")
        return str(found[0]["id"])

    def enroll(self, name: str, *, exists: bool = False) -> str:
        """Make a key here, enrol its public half, and return the value for ACRFENCE_KEY."""
        private = Ed25519PrivateKey.generate()
        route, fields = (f"/agents/{self.agent_id(name)}/keys", {}) if exists else ("/agents", {"name": name})
        agent = self.send("POST", route, {**fields, "public_key": public_jwk(private)})
        if not isinstance(agent.get("key_id"), str):
            raise FenceUnavailable(f"The answer from {self.url} is not a fence's.")
        return AgentKey(agent["key_id"], private).token()

    def close(self) -> None:
        self._http.close()
