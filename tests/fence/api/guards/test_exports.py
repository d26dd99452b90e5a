"""Closing a tenant needs an export that was sent to its end."""

from http.client import HTTPConnection

import pytest

from fence.actions.access.closing import close_tenant
from fence.actions.audit.exports import Selection, start_export
from fence.actors import Actor
from fence.errors import Refused
from tests.fence.api.guards.helpers import paying
from tests.support.wire import Admin, over_http


def close(owner):
    close_tenant(Actor.system(owner.tenant_id, "test"), owner.get("/tenant")["name"])


def test_an_export_that_lacks_only_its_last_line_does_not_count(owner, agent):
    agent.do("pay", paying(5))
    export = start_export(Actor.system(owner.tenant_id, "test"), Selection())
    for _ in range(int(export.headers["ACRFence-Lines"]) - 1):
        next(export.lines)
    export.lines.close()

    with pytest.raises(Refused, match="broke off"):
        close(owner)


def test_a_download_that_breaks_off_at_ten_bytes_does_not_count_and_a_whole_one_does(owner, agent, live):
    agent.do("pay", paying(5))
    reader = HTTPConnection("127.0.0.1", live.port)
    reader.request("GET", "/api/v1/export", headers={"Authorization": f"Bearer {owner.token}"})
    with reader.getresponse() as response:
        assert response.read(10) == b'{"type":"h'
    reader.close()
    remote = Admin(owner.tenant_id, owner.token, over_http(live.url))
    remote.send("GET", "/export?payloads=false")
    # Another tenant's whole export begins later and takes as long, so the broken one has ended by the time that it has.
    assert Admin.of_new_tenant(over_http(live.url)).send("GET", "/export").status == 200

    with pytest.raises(Refused, match="broke off"):
        close(owner)
    assert remote.send("GET", "/export").status == 200
    close(owner)
    assert owner.send("GET", "/tenant").status == 401
