"""A form that is sent twice, by a double click or a reload, acts once. The second request gets the first's response.

Django masks the CSRF token afresh each time that it draws a page. So two requests with equal cookies and bodies come
from one drawing of one form, while the same values entered on a fresh page are a new request.
"""

import json
import time
from collections.abc import Callable

from django.conf import settings
from django.core.cache import cache
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.template.loader import render_to_string

from console.accounts.browser_key import BrowserKey

_UNDER_WAY = "under way"
_UNDER_WAY_SECONDS = 120  # after which the process that had the first request is taken to have died
_WAIT_SECONDS = 20
# Reloading after a redirect sends no form. A page that shows a new secret may be reloaded much later.
_REDIRECT_SECONDS = 60
_SECRET_SECONDS = 86_400

_Handler = Callable[[HttpRequest], HttpResponseBase]


def act_once(get_response: _Handler) -> _Handler:
    """It stands outside the session and message middleware: the browser may have dropped their cookies too."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        if not _is_form(request):
            return get_response(request)
        cookies = [request.COOKIES.get(name) for name in (settings.SESSION_COOKIE_NAME, settings.CSRF_COOKIE_NAME)]
        key = BrowserKey(json.dumps([request.get_full_path(), cookies]).encode() + request.body)
        name, deadline = f"form:{key.row_name}", time.monotonic() + _WAIT_SECONDS
        _forget_old()
        while not cache.add(name, _UNDER_WAY, _UNDER_WAY_SECONDS):
            if (stored := cache.get(name, _UNDER_WAY)) != _UNDER_WAY:
                return _response_from(key.decrypt(stored))
            if time.monotonic() > deadline:
                return HttpResponse(render_to_string("console/under_way.html"), status=409)
            time.sleep(0.1)
        response = get_response(request)
        if isinstance(response, HttpResponse) and (seconds := _seconds_to_keep(response)):
            cache.set(name, key.encrypt(_text_of(response)), seconds)
        else:
            cache.delete(name)
        return response

    return middleware


def _is_form(request: HttpRequest) -> bool:
    """A script that means to repeat a request sends its token in the X-CSRFToken header."""
    encoded = request.method == "POST" and request.content_type == "application/x-www-form-urlencoded"
    return encoded and not request.path.startswith("/api/") and b"csrfmiddlewaretoken=" in request.body


def _seconds_to_keep(response: HttpResponse) -> int:
    """A change ends in a redirect, or in a page marked `data-once`. A refusal or a preview is worked out again."""
    if response.status_code in (302, 303):
        return _REDIRECT_SECONDS
    return _SECRET_SECONDS if b" data-once>" in response.content else 0


def _text_of(response: HttpResponse) -> str:
    cookies = [cookie.OutputString() for cookie in response.cookies.values()]
    return json.dumps([response.status_code, dict(response.headers), cookies, response.content.decode()])


def _response_from(text: str) -> HttpResponse:
    status, headers, cookies, content = json.loads(text)
    response = HttpResponse(content, status=status, headers=headers)
    for cookie in cookies:
        response.cookies.load(cookie)
    return response


def _forget_old() -> None:
    """Django's database cache drops expired rows only once it is full."""
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM console_cache WHERE expires < now()")
