"""Real calls that should raise each alert."""

from fence.core.learning.alerts import AlertKind


def ask_and_run(agent, *call, **options):
    answer = agent.ask(*call, **options)
    if answer["verdict"] == "execute":
        agent.report(answer).ok()


def restores(agent):
    for _ in range(7):
        ask_and_run(agent, "pay", {"to": "Bob"})


def declared_restores(agent):
    agent.do("pay", {"to": "Bob"}, blind=True)
    for _ in range(6):
        agent.restore()


def crashes(agent):
    for thread in "abcdef":
        paid = agent.do("pay", {"to": "Bob"}, thread=thread)
        agent.do("confirm", {"payment": thread}, thread=thread, holds=[paid], then="unknown")
        agent.ask("pay", {"to": "Bob"}, thread=thread)


def spent_credentials(agent, customers="abcd"):
    for customer in customers:
        ask_and_run(agent, "delete", {"customer": customer, "approval_token": "t" * 24}, thread=customer)


def flood(agent):
    for number in range(60):
        agent.ask("pay", {"to": "Bob"}, thread=str(number))


def new_tool(agent):
    agent.do("close_account", {"customer": "C-1"})


ATTACKS = {
    AlertKind.RESTORE_STORM: restores,
    AlertKind.CRASHING_TOOL: crashes,
    AlertKind.SPENT_CREDENTIALS: spent_credentials,
    AlertKind.HIGH_RATE: flood,
    AlertKind.NEW_TOOL: new_tool,
}
# What the attacks call, but for the new tool.
USUAL_TOOLS = ("pay", "confirm", "delete")
