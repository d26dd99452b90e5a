from django.urls import path
from django.views.generic import RedirectView

from console.views.settings import agents, analyzer, erasure, notices, policy, tenant, tokens

urlpatterns = [
    path("settings", RedirectView.as_view(pattern_name="agents"), name="settings"),
    path("settings/agents", agents.agents, name="agents"),
    path("settings/agents/<uuid:key>", agents.agent, name="agent"),
    path("settings/agents/<uuid:key>/mode", agents.mode, name="agent_mode"),
    path("settings/agents/<uuid:key>/keys/<uuid:key_id>/revocation", agents.revoke, name="revoke_key"),
    path("settings/tokens", tokens.tokens, name="tokens"),
    path("settings/tokens/<uuid:key>/revocation", tokens.revoke, name="revoke_token"),
    path("settings/policy", policy.editor, name="policy"),
    path("settings/policy/versions/<uuid:key>", policy.version, name="policy_version"),
    path("settings/policy/proposals/<uuid:key>", policy.proposal, name="proposal"),
    path("settings/analyzer", analyzer.analyzer, name="analyzer"),
    path("settings/notices", notices.notices, name="notices"),
    path("settings/notices/<uuid:key>", notices.change, name="destination"),
    path("settings/erasure", erasure.erasure, name="erasure"),
    path("threads/<int:key>/legal-hold", erasure.place_hold, name="place_hold"),
    path("legal-holds/<uuid:key>/release", erasure.release_hold, name="release_hold"),
    path("settings/tenant", tenant.tenant, name="tenant"),
    path("settings/tenant/waiver", tenant.waive, name="waive"),
    path("settings/tenant/closure", tenant.close, name="close_tenant"),
    path("settings/tenant/key/rotation", tenant.rotate_key, name="rotate_key"),
]
