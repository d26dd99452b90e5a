"""Choosing, founding and joining a tenant."""

from typing import cast

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from console.accounts import addresses, joining
from console.accounts.forms import TenantForm
from console.tenancy import PageRequest, refused
from fence.actions.access import invitations
from fence.errors import Refused
from fence.models.base import TenantRow


def home(request: HttpRequest) -> HttpResponse:
    return redirect("/inbox" if request.user.is_authenticated else "account_login")


@login_required
def tenants(request: HttpRequest) -> HttpResponse:
    request = cast(PageRequest, request)
    form = TenantForm(request.POST or None)
    if request.method == "POST" and not settings.ACRFENCE_SIGNUP:
        return refused(request, Refused(403, "signup_closed", "The operator has switched off new tenants."))
    if form.is_valid():
        return redirect("inbox", invitations.sign_up(request.user, form.cleaned_data["tenant_name"]).tenant_id)
    context = {"form": form, "offered": joining.offered_to_user(request).values()}
    return render(request, "console/tenants.html", context, status=400 if form.errors else 200)


@require_safe
@login_required
def short_link(request: HttpRequest, model: type[TenantRow] | None, key: object = None) -> HttpResponse:
    """Leads an address without a tenant to the tenant that has its row, or else to the one that was last opened."""
    tenancy = cast(PageRequest, request).tenancy
    member = (model and tenancy.owning(model, key)) or tenancy.member
    return redirect(f"/t/{member.tenant_id}{request.get_full_path()}" if member else "/tenants")


def join(request: HttpRequest) -> HttpResponse:
    """Following the link changes nothing, so that a mail scanner cannot use it up."""
    if "token" in request.GET:
        followed = joining.follow(request, request.GET["token"], request.GET.get("proof", ""))
        return redirect(f"/join?invitation={followed.id}") if followed else refused(request, invitations.spent())
    offered = joining.offered_to_user(request)
    # A form always names its invitation: another tab may have followed another link since it was drawn.
    latest = next(iter(offered), "")
    named = request.POST.get("invitation", "") if request.method == "POST" else request.GET.get("invitation", latest)
    invitation = offered.get(named)
    if invitation is None:
        return refused(request, invitations.spent())
    if not isinstance(request.user, User):
        return redirect(f"/accounts/signup/?invitation={invitation.id}")
    if request.method != "POST":
        return render(request, "console/join.html", {"invitation": invitation})
    try:
        joining.accept(request, request.user, invitation)
    except Refused as refusal:
        return refused(request, refusal)
    if joining.has_proved(request, request.user.email.lower()):
        addresses.record(request.user, proved=True)
    messages.success(request, f"You have joined {invitation.tenant.name}.")
    return redirect("inbox", invitation.tenant_id)
