"""The database loads only part of a history. Whatever it leaves out must never change a decision."""

import random
from collections import Counter

import pytest

from fence.core.arguments.profile import profile_call
from fence.core.in_memory import MemoryHistory, ProposedCall
from fence.core.outcomes import Cause, ending_of
from fence.core.policy import Declared, Policy
from fence.core.ranges import Ranges
from fence.core.secrets.credentials import sightings
from fence.core.types import EFFECT_LISTS, MARK_LISTS, OnRepeat, PathStep, Reader, ReviewState, State, View, mark_of
from fence.store import history
from tests.support.wire import Admin, said

KEY = bytes(32)
POLICIES = [
    {},
    {"pay": {"unique_by": ["to"]}, "mail": {"twins": "allow"}},
    {"*": {"retry_safe": True}, "pay": {"volatile": ["amount"]}},
    {"mail": {"intent": ["body"], "forks": "deny"}, "pay": {"reusable": ["token"]}},
    {"pay": {"idempotent": True}, "mail": {"forks": "ignore"}},
]


class Pair:
    """The same history, once in Postgres and once in memory."""

    def __init__(self, seed):
        self.random, self.owner, self.model = random.Random(seed), Admin.of_new_tenant(), MemoryHistory()
        self.agent, self.answers, self.permits, self.slots = self.owner.agent(), [], [], {}
        self.keys, self.blocks, self.policies = {}, {}, 0
        self.blindness, self.reasons = self.random.choice((0, 0.3, 1)), Counter()

    def arguments(self):
        pick = self.random.choice
        tool, arguments = pick(
            [
                ("pay", {"to": pick("ABC"), "amount": pick((5, 7)), "nonce": str(self.random.random())}),
                ("mail", {"to": pick("AB"), "body": pick(("Your table is booked.", "We have booked your table."))}),
            ]
        )
        extras = [{}, {}, {}, {"currency": "USD"}, {"token": pick("xy") * 20}, {"approval_token": pick("stuvw") * 20}]
        extras.append({"idempotency_key": "k-1"})
        return tool, arguments | pick(extras)

    def ask(self, now):
        pick, (tool, arguments) = self.random.choice, self.arguments()
        blind, thread = self.random.random() < self.blindness, pick(("main", "main", "main", "copy", "apart"))
        pool = [pair for pair in self.answers if (pair[2] == "apart") == (thread == "apart")]
        holds = pick((pool[-1:], pool[-1:], pool[-3:], self.random.sample(pool, min(1, len(pool))), []))
        holds = holds if not blind or self.random.random() < 0.2 else []
        path = [f"t{pick((now // 4, now // 4, 0))}/c{pick('01')}", f"s{now // 2}/c0"][: pick((0, 1, 1, 2))]
        declared = pick(({}, {}, {"key": "nonce"}, {"idempotent": True}))
        sent, known = self.view(now, blind, [] if blind else pool, declared)
        options, known_options = self.options(pool, known["reader"])
        answer = self.agent.ask(
            tool, arguments, holds=[a for a, _, _ in holds], blind=blind, path=path, thread=thread, at=sent,
            declared=declared, **options,
        )  # fmt: skip
        proposed = ProposedCall(
            thread,
            profile_call(tool, arguments, None, KEY),
            sightings(tool, arguments, KEY),
            tuple(reply.receipt for _, reply, _ in holds),
            not blind,
            tuple(PathStep(*step.split("/")) for step in path),
            **known,
            **known_options,
            declared=Declared(**declared),
        )
        reply = self.model.ask(proposed, now)
        assert said(answer) == f"{reply.decision.verdict} {reply.decision.reason}", now
        self.reasons[answer["reason"]] += 1
        if "key" in answer:
            filled = self.model.effects[reply.slot].filled_key
            assert self.keys.setdefault(answer["key"], filled) == filled, now
            assert len(set(self.keys.values())) == len(self.keys), now
        if reply.receipt:
            assert self.slots.setdefault(answer["effect"], reply.slot) == reply.slot, now
            self.answers.append((answer, reply, thread))
        if answer["verdict"] == "execute":
            self.permits.append((answer, reply))
        if reply.review:
            self.review(answer, reply)

    def view(self, now, blind, pool, declared):
        """More of a position: as it is sent, and as the model in memory takes it."""
        pick = self.random.choice
        reader, block = pick(("code", "model", "model", None)), pick((None, 1, 1, 2))
        # The database files a block's calls by what they do under the rules of the time, so those stay the same in it.
        block = block and self.blocks.setdefault((block, *declared, self.policies), len(self.blocks) + 1)
        sent = {"reader": reader, "block": block and f"b{block}"}
        known = {"reader": reader and Reader(reader), "block": block}
        if self.random.random() < 0.3:
            return sent, known

        def named(marks):
            return [f"within:{mark}" if mark == 1 else f"m{mark}" for mark in marks]

        def numbered(marks):
            return tuple(mark_of(2 * mark, group=mark == 1) for mark in marks)

        request, mark, summarised = pick((now // 6 + 1, 1)), [self.random.randint(1, 6)], pick((False, True))
        marks = {name: self.random.choices(range(1, 7), k=0 if blind else pick((0, 0, 1, 2))) for name in MARK_LISTS}
        lists = {name: self.random.sample(pool, min(len(pool), pick((0, 0, 0, 2)))) for name in EFFECT_LISTS}
        sent |= {"request": f"r{request}", "mark": named(mark)[0], "summarised": summarised}
        sent |= {name: named(listed) for name, listed in marks.items()}
        sent |= {name: [answer["effect"] for answer, _, _ in listed] for name, listed in lists.items()}
        view = View(
            **{name: numbered(listed) for name, listed in marks.items()},
            **{name: Ranges.of(reply.slot for _, reply, _ in listed) for name, listed in lists.items()},
            summarised=summarised,
        )
        return sent, known | {"request": request, "mark": numbered(mark)[0], "view": view}

    def options(self, pool, reader):
        """What a call says of repeats: as it is sent, and as the model in memory takes it."""
        on_repeat = self.random.choices(list(OnRepeat), (8, 1, 1))[0]
        sent, known = {"on_repeat": on_repeat}, {"on_repeat": on_repeat}
        if reader is Reader.MODEL:
            notices = [(answer["receipt"], reply.receipt) for answer, reply, _ in pool if reply.decision.notice]
            sent["repeat"], known["repeat"] = self.random.choice([("", ""), *notices[-2:]])
        return sent, known

    def review(self, answer, reply):
        if answer["reason"] == "outcome_unknown":
            outcome = self.random.choice((State.COMMITTED, State.FAILED))
            self.owner.resolve(answer, outcome).ok()
            self.model.resolve(reply.decision.effect.slot, outcome, may_land=outcome is State.FAILED)
        elif self.random.random() < 0.7:
            self.owner.decide(answer, "approve").ok()
            self.model.decide_review(reply.review, ReviewState.APPROVED)

    def run(self, steps):
        for now in range(steps):
            before = self.random.getstate()
            self.ask(now)
            if self.random.random() < 0.5:  # the same call again, as an agent does after an approval
                after = self.random.getstate()
                self.random.setstate(before)
                self.ask(now)
                self.random.setstate(after)
            while self.permits and self.random.random() < 0.8:
                answer, reply = self.permits.pop(self.random.randrange(len(self.permits)))
                outcome = self.random.choices((State.COMMITTED, State.FAILED, State.UNKNOWN), (7, 1, 2))[0]
                own_error = outcome is State.UNKNOWN and self.random.random() < 0.7
                self.agent.report(
                    answer, outcome, **({"error": True, "cause": {"writes": {}}} if own_error else {})
                ).ok()
                retried = self.model.effects[reply.slot].attempts > 1
                ending = ending_of(Cause(writes={}), raised=own_error, returned=False, retried=retried)
                self.model.report(reply.receipt, outcome, ending=ending if outcome is State.UNKNOWN else None)
            if self.random.random() < 0.05:
                tools = self.random.choice(POLICIES)
                self.policies += 1
                self.owner.policy(**tools)
                self.model.set_policy(Policy.parse({"tools": tools}))
            if self.random.random() < 0.05:
                self.agent.restore()
                self.model.restore("main")
        return self.reasons


@pytest.mark.parametrize("few", [0, history._FEW], ids=["match index", "short thread"])
@pytest.mark.parametrize("seed", range(8))
def test_postgres_and_memory_reach_the_same_decisions(db, monkeypatch, settings, seed, few):
    settings.ACRFENCE_LEASE_SECONDS = 3600
    monkeypatch.setattr(history, "_FEW", few)

    reasons = Pair(seed).run(50)

    assert len(reasons) >= 4, reasons
