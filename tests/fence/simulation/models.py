"""Models. Behind an adapter, all that the fence learns of a model's input comes from `outline.sight`."""

from dataclasses import dataclass
from typing import NamedTuple

from acrfence._adapters import outline
from acrfence._protocol.call import Call
from fence.core.outcomes import Cause
from fence.core.types import Reason, State
from tests.fence.simulation.conversations import ERRORS, WINDOW, Checkpoint, Conversation, Told
from tests.fence.simulation.server import LEASE
from tests.fence.simulation.world import TOOLS, Violation


class Message(NamedTuple):
    """A call in the stored history."""

    call: outline.Call
    told: Told
    effect: str | None = None
    in_input: bool = True
    in_summary: bool = False


@dataclass(frozen=True)
class Chat(Checkpoint):
    messages: tuple[Message, ...] = ()
    records: tuple[outline.Record, ...] = ()
    previous: outline.Previous | None = None
    turns: int = 0
    trimmed: frozenset[str] = frozenset()  # requests that are out of the model's input
    summarised: frozenset[str] = frozenset()
    delivered_at: int = 0  # the model takes the calls up to this turn for no answer to the latest message


class Model(Conversation):
    habits = frozenset(ERRORS) | {
        "give up", "crash", "long outage", "late report", "cancel", "edit", "restore", "steal a token", "regenerate",
        "redeliver", "trim", "lose receipts", "filter", "summary", "reword", "two at once",
    }  # fmt: skip
    state = Chat()
    catches_up = True

    def __init__(self, seed, habits=None):
        super().__init__(seed, habits)
        # Where a protocol drops the receipts, the bare messages are all that is left, so they must be whole.
        self.loses_receipts = self.does("lose receipts", 0.3)
        self.starting, self.redelivered, self.has_cut, self.wording = False, None, False, 0
        self.marks = {}  # of the call that last ran each effect

    # The application

    def next_request(self):
        state = self.state
        if self.loses_receipts:
            self.update(receipts=(), records=(), previous=None)
        elif state.request and self.does("redeliver", 0.1):
            self.redelivered = state.request.name
            return self.update(delivered_at=state.turns)
        elif state.request and state.request.name not in state.summarised and self.does("regenerate", 0.1):
            kept = tuple(each for each in state.messages if each.call["request"] != state.request.name)
            return self.update(messages=kept)
        if state.request and self.does("trim"):
            self.update(trimmed=frozenset({*state.request.after, state.request.name}))
        return super().next_request()

    def begin_run(self):
        self.starting, self.has_cut = True, False
        self.wording += self.does("reword", 0.5)
        if self.catches_up:
            self.catch_up()

    def answer(self):
        super().answer()
        self.redelivered = None

    def cut_input(self):
        """Once in a run, a filter or a summary may take some of this request's calls out of the model's input."""
        own = self.own_messages()
        if self.has_cut or not own:
            return
        if self.does("summary"):
            gone, changes = own, {"in_summary": True}
            self.update(summarised=self.state.summarised | {self.state.request.name})
        elif self.may_filter(own) and self.does("filter"):
            turn = self.random.choice(own).call["turn"]
            gone, changes = [each for each in own if each.call["turn"] == turn], {}
        else:
            return
        self.has_cut = True
        self.deliver_reports()
        messages = (each._replace(in_input=False, **changes) if each in gone else each for each in self.state.messages)
        self.update(messages=tuple(messages))

    def may_filter(self, own):
        """A model that sees a notice that it went past has lost nothing by a filter."""
        return not any(each.told.insists for each in own)

    # The adapter

    def visible_requests(self):
        request = self.state.request
        return [name for name in (*request.after, request.name) if name not in self.state.trimmed]

    def sight(self):
        state, visible = self.state, self.visible_requests()
        name, calls = state.request.name, [each.call for each in state.messages]
        return outline.sight(
            {
                "request": name,
                "stored": calls,
                "shown": [each.call for each in state.messages if each.in_input and each.call["request"] in visible],
                "records": state.records,
                "intact": [each for each in visible if each not in state.summarised],
                "starts_over": self.starting and not any(call["request"] == name for call in calls),
                "redelivered": self.redelivered if state.turns == state.delivered_at else None,
                "finished": True,
                "previous": state.previous,
            }
        )

    def position(self, sight, tool="", arguments=(), **more):
        view = {name: each for name, each in sight.items() if name != "redelivered" and each} | more.pop("view", {})
        request, receipts = self.state.request.name, self.state.receipts
        return Call("chat", tool, dict(arguments), receipts, True, request=request, reader="model", view=view, **more)

    def keep(self, request, told, result, verdict=None, mark=None):
        """Store a call with its result; and with a `verdict`, its receipt and record."""
        state, name = self.state, next(self.names)
        names = {"request": request, "turn": state.turns, "id": name, "tool": told.action.tool}
        names["arguments"] = str(told.action)
        message = Message({**names, "result": result, "marks": [mark]}, told, verdict and verdict.effect)
        self.update(messages=(*state.messages, message))
        if verdict and verdict.receipt:
            record = {**names, "effects": verdict.effects}
            self.update(receipts=tuple(verdict.receipts_after(state.receipts)), records=(*state.records, record))

    def begin_turn(self, sight):
        turn, self.starting = self.state.turns + 1, False
        previous = {"request": self.state.request.name, "turn": turn}
        self.update(turns=turn, previous=previous | {name: sight[name] for name in ("dropped", "redelivered")})

    def catch_up(self):
        sight = self.sight()
        unreceived = [each for each in sight["unreceived"] if each not in sight["redelivered"]]
        position = self.position(sight | {"unreceived": unreceived})
        self.wait(LEASE)
        for effect, _ in self.server.missed(position, self.visible_requests(), self.now):
            if effect.state is not State.COMMITTED and TOOLS[effect.tool].declared.check:
                self.check(effect.slot)
        if missed := self.server.missed(position, self.visible_requests(), self.now):
            self.begin_turn(sight)
        for effect, is_stale in missed:
            verdict = self.server.give_back(position, effect, self.now, as_notice=is_stale)
            run, done = self.runs[effect.slot], effect.state is State.COMMITTED
            self.counts["caught up as a notice" if is_stale and done else "caught up"] += 1
            self.log.append(f"  {self.now}: caught up on {effect.id}, {effect.state}, stale: {is_stale}")
            self.notices[self.state.request.name, run.job.action] += done and is_stale
            if done and not is_stale:
                self.confirm_fresh(effect.slot)
                if self.is_forked_over(effect.slot) and self.provider.overwriting(run.job.action):
                    raise Violation(f"swallowed: {run.job} was given back with a value that a fork has changed")
            told = Told(
                run.job.action,
                done,
                over=done,
                attempt=effect.slot,
                runs=(self.provider.results.get(effect.slot),) * done,
            )
            self.keep(run.request.name, told, "success" if done else "error", verdict, f"effect:{effect.id}")

    # The model

    def own_messages(self):
        state = self.state
        own = (each for each in state.messages if each.call["request"] == state.request.name)
        return [each for each in own if each.call["turn"] > state.delivered_at]

    def knowledge(self):
        return [each.told for each in self.own_messages() if each.in_input or each.in_summary]

    def step(self, steps):
        sight, turn = self.sight(), next(self.names)
        self.begin_turn(sight)
        two = len(steps) > 1 and steps[0][:2] != steps[1][:2] and self.does("two at once")
        for call, job in [self.write(action, sight, turn) for action in steps[: 1 + two]]:
            verdict, told = self.call(call, job)
            if verdict.outcome == "committed" and self.does("cancel", 0.08):
                verdict, told, result = None, self.after_error(int(verdict.effect), job), None
            elif verdict.done or verdict.kind == "replay" or verdict.outcome == "committed":
                result = "success"
            else:
                result = "error"
            self.keep(self.state.request.name, told, result, verdict, call.view["mark"])
        self.cut_input()

    def write(self, action, sight, turn):
        arguments, mark = action.arguments, next(self.names)
        if TOOLS[action.tool].has_memo:
            arguments["memo"] = f"For the table that was booked, take {self.wording}."
        more = {"path": [(turn, mark)], "view": {"mark": mark}, "repeat": self.value_for(action)}
        return self.position(sight, action.tool, arguments, **more), self.job(action)

    def confirm_success(self, slot, job):
        super().confirm_success(slot, job)
        self.confirm_fresh(slot)

    def confirm_fresh(self, slot):
        if self.now - self.provider.results[slot].at > WINDOW:
            raise Violation("stale: a model was given an old result, and was not told its age")

    def has_strayed(self):
        return not self.catches_up and super().has_strayed()

    def sees_the_error_of(self, effect):
        about_it = [each for each in self.state.messages if each.effect == effect.id]
        own = about_it and about_it[0].call["marks"] == [self.marks.get(effect.slot)]
        return own and all(each.in_input for each in about_it) and not self.state.delivered_at

    def perform(self, reply, verdict, job):
        self.marks[reply.slot] = verdict.call.view["mark"]
        return super().perform(reply, verdict, job)


class ModelWithoutCatchUp(Model):
    catches_up = False


class ModelByReflex(ModelWithoutCatchUp):
    """It makes the same call again whatever it is told, until it has a result or a person stops it."""

    by_reflex = True


class ProxyClient(Conversation):
    """A model behind the plain proxy, which has no receipts and no requests, and sees only an error's text."""

    habits = frozenset({"lost", "bug", "own error", "give up", "crash", "reconnect"})
    TEXTS = {"lost": "The request timed out.", "bug": "KeyError: 'id'", "own error": "The card was declined."}

    def begin_run(self):
        self.connection = next(self.names)

    def step(self, steps):
        action, path = steps[0], [(next(self.names), "0")]
        if self.does("reconnect"):
            self.begin_run()
        more = {"reader": "model", "repeat": self.value_for(action), "view": {"block": self.connection}}
        _, told = self.call(Call("editor", action.tool, action.arguments, path=path, **more), self.job(action))
        # The fence cannot count a blind caller's notices, so it is the client that tires.
        told = told._replace(over=True) if self.state.told[-3:] == (told,) * 3 else told
        self.update(told=(*self.state.told, told))

    def cause_of(self, error):
        return error and Cause("ToolError", message=self.TEXTS[error], relayed=True)

    def is_expected_when_all_is_well(self, decision):
        return decision.reason in (Reason.NEW, Reason.REPEAT)

    def sees_the_error_of(self, effect):
        return True


class ProxyClientByReflex(ProxyClient):
    by_reflex = True
