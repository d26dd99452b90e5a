"""The ways in for someone who has no account yet."""

import re

from playwright.sync_api import expect

from acrfence_site.demo.reviews import open_reviews
from tests.console.people import address
from tests.support.server import eventually


def test_the_link_that_the_first_run_prints_makes_one_owner(start_server, visit):
    server = start_server()
    link = re.search(r"http://\S+/join\S+", server.output())[0]
    page = visit(path=link)
    page.get_by_label("Email").fill(address())
    page.get_by_label("Password").fill("a long enough phrase")
    page.get_by_role("button", name="Create account").click()

    expect(page.locator(".tenant summary")).to_have_text("defaultowner")
    expect(visit(path=link).get_by_text("This link has been used")).to_be_visible()
    assert server.output().count(link.partition("=")[2]) == 1


def test_the_demo_opens_each_kind_of_review_and_its_agents_carry_on(team, live, tmp_path, capsys):
    open_reviews(live.url, team.admin.token, tmp_path)
    reviews, printed = team.admin.get("/reviews")["results"], []
    for review in reviews:
        team.admin.decide({"review": review["id"]}, "approve").ok()

    def carried_on():
        printed.append(capsys.readouterr().out)
        return "".join(printed).count("carries on") == len(reviews)

    eventually(carried_on)
    kinds = {"fork", "credential_reuse", "outcome_unknown", "twin", "unsure", "key_conflict", "approval_required"}
    assert {review["reason"] for review in reviews} == kinds
