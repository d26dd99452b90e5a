from importlib import import_module

from django.apps import apps
from django.contrib.sessions.backends import db as released
from django.contrib.sessions.models import Session
from django.db import transaction

from console.accounts.sessions import SessionStore
from tests.console.people import new_client


def opens(key):
    client = new_client()
    client.cookies["sessionid"] = key
    return client.get("/tenants").status_code == 200


def test_a_copy_of_the_database_has_neither_a_sessions_key_nor_its_content(team):
    before = list(Session.objects.values_list("pk", flat=True))
    key = team.person().client.cookies["sessionid"].value
    [row] = Session.objects.exclude(pk__in=before)

    assert (opens(key), opens(row.session_key)) == (True, False)
    assert key not in row.session_key + row.session_data
    assert released.SessionStore().decode(row.session_data) == {}


def test_signing_out_ends_the_session(team):
    client = team.person().client
    key = client.cookies["sessionid"].value
    client.post("/accounts/logout/")
    assert not opens(key)


def test_a_session_from_before_the_upgrade_goes_on(db):
    with transaction.atomic():
        old = released.SessionStore()
        old["tenant"] = "ours"
        old.create()
        import_module("console.migrations.0002_session_keys").hide(apps, None)

        assert not Session.objects.filter(pk=old.session_key).exists()
        assert SessionStore(old.session_key).load() == {"tenant": "ours"}
        transaction.set_rollback(True)  # other tests' sessions were hidden a second time
