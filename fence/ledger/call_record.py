"""What it takes to decide a call again, kept in its verdict's `Payload.private`.

It is a line of JSON, and then as bytes the receipts' ids, the sightings' fingerprints, the path and the profile.
Version 1 had all but the profile in the line.
"""

import struct
from dataclasses import dataclass, field
from io import BytesIO
from uuid import UUID

from fence.core import jsontext
from fence.core.jsontext import Json
from fence.core.types import Path, PathStep
from fence.vault import vault_of

VERSION = 2
_STEP = struct.Struct("<qq")


@dataclass(frozen=True, slots=True)
class CallRecord:
    receipts: list[str]  # the ids of the answers that they belong to
    complete: bool
    path: Path
    sightings: dict[str, str]
    schema: Json  # kept only for a call that needs review
    profile: bytes  # for `Profile.loads`, which most readers can spare
    # Whichever the call had of: request, mark, block, reader, the lists of its view, what it declared, and so on.
    extras: dict[str, Json] = field(default_factory=dict)

    def encrypt(self, tenant_id: UUID, entry_id: UUID) -> bytes:
        fields: dict[str, Json] = {"v": VERSION, "receipts": len(self.receipts), "complete": self.complete}
        fields |= {"path": len(self.path), "schema": self.schema, "sightings": list(self.sightings.values())}
        line = jsontext.dumps(fields | ({"extras": self.extras} if self.extras else {}))
        ids = bytes.fromhex("".join([*self.receipts, *self.sightings]).replace("-", ""))
        steps = b"".join(_STEP.pack(int(step.turn), int(step.call)) for step in self.path)
        return vault_of(tenant_id).encrypt(line + b"\n" + ids + steps + self.profile, "private", entry_id, deflate=True)

    @classmethod
    def decrypt(cls, tenant_id: UUID, entry_id: UUID, private: bytes | memoryview) -> "CallRecord":
        rest = BytesIO(vault_of(tenant_id).decrypt(private, "private", entry_id))
        fields = jsontext.loads_stored(rest.readline())
        if fields["v"] > VERSION:
            raise ValueError(f"The call of entry {entry_id} was recorded by a newer version of ACRFence.")
        receipts, sightings, steps = fields["receipts"], fields["sightings"], fields["path"]
        if fields["v"] > 1:
            receipts = [str(UUID(bytes=rest.read(16))) for _ in range(receipts)]
            sightings = {rest.read(16).hex(): where for where in sightings}
            steps = [map(str, _STEP.unpack(rest.read(_STEP.size))) for _ in range(steps)]
        path = tuple(PathStep(*step) for step in steps)
        optional = fields.get("schema"), rest.read(), fields.get("extras", {})
        return cls(receipts, fields["complete"], path, sightings, *optional)
