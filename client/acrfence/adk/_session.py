"""Where an ADK agent stands in its session, and what its model was given."""

import weakref
from dataclasses import dataclass, field
from typing import Any

from google.adk.events._rewind_events import get_active_events

from acrfence._adapters import notes
from acrfence._adapters.frames import CallFrame
from acrfence._adapters.notes import digest
from acrfence.adapter import KEY, Adapter, Note, Turn, UserMessage
from acrfence.adk import _events as events

_THREAD_CHARACTERS = 256


@dataclass
class Run:
    """One `run_async`. The runner loads a session object for each, and this lasts as long as that does."""

    redelivered: UserMessage | None = None
    # By agent: its latest request to the model, and how many events there were then.
    inputs: dict[str, tuple[Any, int]] = field(default_factory=dict)
    # What the run's first turn found to be redelivered. None until there has been one.
    opening: list[Note] | None = None

    @classmethod
    def start(cls, context: Any) -> None:
        """Run again under its own id, an invocation starts over, unless the app resumes invocations."""
        stored, message = get_active_events(context.session.events), context.user_content
        again = stored and stored[-1].author != "user" and message and not context.is_resumable
        run = cls.of(context.session)
        run.inputs, run.opening = {}, None
        run.redelivered = UserMessage(events.text_of(message), context.invocation_id) if again else None

    @classmethod
    def of(cls, session: Any) -> "Run":
        if id(session) not in _runs:
            weakref.finalize(session, _runs.pop, id(session), None)
        return _runs.setdefault(id(session), cls())


# Sessions cannot be hashed.
_runs: dict[int, Run] = {}


class Place:
    """Notes are kept in the session's state. An `AgentTool`'s session is thrown away, so there they stay in memory."""

    def __init__(self, adapter: Adapter, context: Any) -> None:
        self._adapter, self._context, self._session = adapter, context, context.session
        invocation, session = context.get_invocation_context(), context.session
        outer, self._branch = CallFrame.around(adapter.fence), invocation.branch or ""
        # `name` wrote the outer call's place. An AgentTool runs its agent in another session.
        self.in_agent_tool = outer is not None and outer.place.partition("\n")[0] != session.id
        outer_branch = self._outer_key = ""
        if outer and not self.in_agent_tool:
            _, outer_branch, self._outer_key = outer.place.split("\n")
        self.run = Run.of(session)
        self.author = f"{context.agent_name}\n{self._branch}\n{invocation.node_path or ''}"
        if outer and self.in_agent_tool:
            self.store = outer.runs.setdefault(session.id, {})
            self._notes = list(self.store.values())
        else:
            # Not through `context.state`, which would show the receipt even if the result's event were never saved.
            self.store = context.actions.state_delta
            self._notes = [note for key, note in session.state.items() if key.startswith(f"{KEY}:")]
        # The branches of a ParallelAgent or a workflow run beside each other for the whole invocation.
        parts = self._branch.removeprefix(outer_branch).split(".")
        self.path = [(digest(context.invocation_id, parts[:at]), part) for at, part in enumerate(parts) if part]
        name = f"{session.app_name}/{session.user_id}/{session.id}"
        self._thread = adapter.thread(name if len(name) <= _THREAD_CHARACTERS and name.isprintable() else digest(name))

    def key(self, slot: object) -> str:
        """A key of the state. Later turns use the same keys again."""
        return f"{KEY}:{digest(self._outer_key or self._branch, self._context.agent_name, slot)[:12]}"

    def name(self, key: str) -> str:
        return f"{self._session.id}\n{self._branch}\n{key}"

    def next_turn(self, request: Any) -> Turn:
        self.run.inputs[self.author] = request, len(self._session.events)
        return self._turn(self._session.events, request.contents)

    def turn_of(self, asking: Any, call: str) -> Turn:
        """The turn of a call. It is read anew, since the agent's own callbacks change the input after a plugin's."""
        stored = self._session.events
        place = next((at for at in reversed(range(len(stored))) if stored[at] is asking), len(stored))
        request, then = self.run.inputs.get(self.author, (None, 0))
        # Another plugin may have answered in the model's place, so that the latest request is an earlier turn's.
        own = (each for each in stored[then:place] if (each.author, each.branch or "") == self._who)
        if request is not None and then <= place and not any(each.get_function_responses() for each in own):
            turn = self._turn(stored[:place], request.contents)
            turn.was_sent(self._as_requested(request.contents, get_active_events(stored[:place])))
            return turn
        found = (note for event in reversed(stored[place:]) for note in events.notes_in(event))
        paused = next((note for note in found if note.get("paused") and note["call"] == call), None)
        return self._turn(stored[:place], None, paused and notes.without_receipts(paused))

    @property
    def _who(self) -> tuple[str, str]:
        return self._context.agent_name, self._branch

    def _turn(self, stored: list[Any], shown: list[Any] | None, written: Note | None = None) -> Turn:
        stored, run = get_active_events(stored), self.run
        turn = self._adapter.turn(
            self._thread,
            stored,
            shown and self._as_requested(shown, stored),
            notes=[*self._notes, *(run.opening or ())],
            written=written,
            author=self.author,
            redelivered=run.redelivered if run.opening is None else None,
            starts_run=False,  # Events are only ever added, and a rewind takes their notes back too.
            keeps_requests=True,
        )
        if run.opening is None:
            run.opening = [notes.without_receipts(turn.note())] if run.redelivered and turn.revises else []
        return turn

    def _as_requested(self, shown: list[Any], stored: list[Any]) -> list[Any]:
        """A node's input stands for the request that the workflow is answering, and is no summary."""
        given = [each.content for each in stored if events.is_node_input(each)]
        inputs = {events.text_of(each) for each in (*given, self._context.user_content) if each}
        items = (item for event in reversed(stored) for item in events.describe(event))
        request = next((item for item in items if isinstance(item, UserMessage)), None)
        places = [at for at, each in enumerate(shown) if each.role == "user" and events.text_of(each) in inputs]
        return [request if request and at in places[-1:] else each for at, each in enumerate(shown)]
