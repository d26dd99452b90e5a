from django.urls import path, re_path

from fence.api.views import access, agents, calls, effects, entries, meta, policies, reviews

urlpatterns = [
    path("calls", calls.CallsView.as_view()),
    path("restores", calls.RestoresView.as_view()),
    path("effects", effects.EffectsView.as_view()),
    path("effects/<str:id>", effects.EffectView.as_view()),
    path("effects/<str:id>/outcome", calls.OutcomeView.as_view()),
    path("effects/<str:id>/heartbeat", calls.HeartbeatView.as_view()),
    path("effects/<str:id>/resolution", effects.ResolutionView.as_view()),
    path("threads", effects.ThreadsView.as_view()),
    path("reviews", reviews.ReviewsView.as_view()),
    path("reviews/<str:id>", reviews.ReviewView.as_view()),
    path("reviews/<str:id>/decision", reviews.DecisionView.as_view()),
    path("reviews/<str:id>/fork", reviews.ForkView.as_view()),
    path("policy", policies.PolicyView.as_view()),
    path("policy/versions", policies.PolicyVersionsView.as_view()),
    path("agents", agents.AgentsView.as_view()),
    path("agents/<str:id>", agents.AgentView.as_view()),
    path("agents/<str:id>/keys", agents.KeysView.as_view()),
    path("agents/<str:id>/keys/<str:key_id>", agents.KeyView.as_view()),
    path("tenant", access.TenantView.as_view()),
    path("tokens", access.TokensView.as_view()),
    path("tokens/<str:id>", access.TokenView.as_view()),
    path("members", access.MembersView.as_view()),
    path("members/<str:id>", access.MemberView.as_view()),
    path("ledger/entries", entries.EntriesView.as_view()),
    path("openapi.json", meta.openapi),
    re_path("", meta.no_route),
]
