"""Choosing a tenant."""

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from console.tenancy import PageRequest, page


def home(request: HttpRequest) -> HttpResponse:
    return redirect("/inbox" if request.user.is_authenticated else "account_login")


@login_required
def tenants(request: HttpRequest) -> HttpResponse:
    return render(request, "console/base.html")


@page(methods=("POST",))
def switch(request: PageRequest) -> HttpResponse:
    """The decorator has already moved to the tenant that the form names."""
    return redirect("/inbox")
