"""Evidence for outsiders: exports, checkpoints, proofs and keys."""

from typing import Any

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import ISO_8601, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from fence import models
from fence.actions.audit import exports, rotation
from fence.api.fields import Shape, choice_field, serial_field
from fence.api.rest import View, checked
from fence.core.proofs import signed_note as notes
from fence.errors import Refused, invalid, not_found
from fence.ledger import checkpoints, keys, tree


def _texts(help_text: str) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), help_text=help_text)


def time_field(help_text: str) -> serializers.DateTimeField:
    return serializers.DateTimeField(required=False, input_formats=[ISO_8601], help_text=help_text)


class Exact(Shape):
    """Refuses a member that it does not know: a slip must not widen an export or an erasure."""

    def to_internal_value(self, data: Any) -> Any:
        if unknown := sorted(set(data) - set(self.fields)):
            raise invalid(f"{unknown[0][:80]!a} is not one of {', '.join(self.fields)}.")
        return super().to_internal_value(dict(data.items()))


class ExportQuery(Exact):
    format = choice_field(exports.FORMATS, default="bundle")
    since = time_field("UTC, unless it has an offset.")
    until = time_field("Not included.")
    payloads = serializers.BooleanField(default=True)
    cursor = serializers.CharField(required=False, help_text="`start`, or the last answer's ACRFence-Cursor header.")
    limit = serializers.IntegerField(required=False, min_value=1, max_value=10**12)


class LedgerKey(Shape):
    key = serializers.CharField(help_text="A signed-note verifier key.")
    retired = _texts("Earlier keys, oldest first.")
    handovers = _texts("Notes signed by each key and the next, oldest first.")


class SignedCheckpoint(LedgerKey):
    checkpoint = serializers.CharField(help_text="A tlog-checkpoint note.")
    size = serializers.IntegerField()


class LedgerState(Shape):
    entries = serializers.IntegerField()
    pending = serializers.IntegerField(help_text="Entries that are durable, and not chained yet.")
    head = serializers.CharField()
    key = serializers.CharField()
    checkpoint = serializers.CharField(allow_null=True)
    checkpoint_size = serializers.IntegerField()
    checkpoint_signed = serializers.DateTimeField(allow_null=True)
    fault = serializers.CharField(allow_null=True, help_text="Set if the stored ledger was found altered.")
    rollbacks = serializers.IntegerField(help_text="Undecided `ledger_rollback` reviews.")


class InclusionQuery(Exact):
    position = serial_field(required=False)
    entry = serializers.UUIDField(required=False, help_text="An entry's id, in place of its position.")
    size = serial_field()


class ConsistencyQuery(Exact):
    old = serial_field()
    size = serial_field()


class Proof(Shape):
    proof = _texts("RFC 6962 hashes in base64.")


class InclusionProof(Proof):
    position = serializers.IntegerField()
    entry = serializers.CharField(help_text="The exact bytes of the leaf.")


def _published(keyring: keys.Keyring) -> dict[str, Any]:
    return {"key": keyring.signer.verifier_key, "retired": keyring.retired, "handovers": keyring.handovers}


class ExportView(View):
    @extend_schema(
        operation_id="export",
        parameters=[ExportQuery],
        responses={(200, "application/x-ndjson"): OpenApiTypes.BINARY, (200, "text/csv"): OpenApiTypes.BINARY},
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        """Streamed. The ACRFence-Lines header says how many lines a whole answer has."""
        export = exports.start_export(self.actor, exports.Selection(**checked(ExportQuery, request.query_params)))
        return StreamingHttpResponse(export.lines, headers=export.headers)


class LedgerView(View):
    @extend_schema(operation_id="get_ledger", responses=LedgerState)
    def get(self, request: Request) -> Response:
        return Response(LedgerState(checkpoints.chain_state(self.actor.tenant_id)).data)


class LedgerKeyView(View):
    @extend_schema(operation_id="get_ledger_key", responses=LedgerKey)
    def get(self, request: Request) -> Response:
        return Response(_published(keys.keyring(self.actor.tenant_id)))


class RotationView(View):
    @extend_schema(operation_id="rotate_ledger_key", request=None, responses=LedgerKey)
    def post(self, request: Request) -> Response:
        """For an owner."""
        return Response(_published(rotation.rotate_checkpoint_key(self.actor)))


class CheckpointView(View):
    @extend_schema(operation_id="get_checkpoint", responses=SignedCheckpoint)
    def get(self, request: Request) -> Response:
        """A checkpoint over everything that has been committed."""
        signed = checkpoints.sign(self.actor.tenant_id)
        if fault := checkpoints.chain_state(self.actor.tenant_id).fault:
            raise Refused(409, "ledger_damaged", fault)
        return Response({"checkpoint": signed.note, "size": signed.size, **_published(signed.keyring)})


class _ProofView(View):
    def check_size(self, size: int) -> None:
        signed = checkpoints.sign(self.actor.tenant_id).size
        if size > signed:
            raise invalid(f"`size` is past the newest checkpoint, which covers {signed} entries.")


class InclusionView(_ProofView):
    @extend_schema(operation_id="prove_inclusion", parameters=[InclusionQuery], responses=InclusionProof)
    def get(self, request: Request) -> Response:
        wanted, tenant_id = checked(InclusionQuery, request.query_params), self.actor.tenant_id
        size = wanted.pop("size")
        if len(wanted) != 1:
            raise invalid("Give either `position` or `entry`.")
        self.check_size(size)
        links = models.Link.objects.of(tenant_id).filter(position__lt=size, **wanted)
        for position, body in links.values_list("position", "entry__body"):
            proof = [notes.base64(digest) for digest in tree.inclusion_proof(tenant_id, position, size)]
            return Response({"position": position, "entry": bytes(body).decode("ascii"), "proof": proof})
        raise not_found(f"entry among the first {size}")


class ConsistencyView(_ProofView):
    @extend_schema(operation_id="prove_consistency", parameters=[ConsistencyQuery], responses=Proof)
    def get(self, request: Request) -> Response:
        query = checked(ConsistencyQuery, request.query_params)
        if query["old"] > query["size"]:
            raise invalid("`old` must not be greater than `size`.")
        self.check_size(query["size"])
        proof = tree.consistency_proof(self.actor.tenant_id, query["old"], query["size"])
        return Response({"proof": [notes.base64(digest) for digest in proof]})
