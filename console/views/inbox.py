"""What is waiting for a person."""

from django.http import HttpResponse
from django.shortcuts import render

from console.tenancy import PageRequest, page


@page()
def inbox(request: PageRequest) -> HttpResponse:
    return render(request, "console/base.html")
