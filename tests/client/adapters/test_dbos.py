"""DBOS recovers a workflow by running its code again over the recorded steps, so a replay must not skip one."""

import asyncio

import agents
import pydantic_ai
import pytest
from dbos import DBOS, SetWorkflowID
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.function import FunctionModel

from acrfence.adapter_tests import prompt
from acrfence.adapter_tests._world import pay
from acrfence.openai_agents import fence_agent
from acrfence.pydantic_ai import FenceCapability
from tests.client.adapters import test_openai_agents, test_pydantic_ai


def with_pydantic_ai(fence, transfer, **options):
    capabilities = [FenceCapability(fence, thread="invoice-42", **options), DBOSDurability()]
    model = FunctionModel(test_pydantic_ai.scripted)
    return pydantic_ai.Agent(model, name="payer", tools=[transfer], capabilities=capabilities).run


def with_openai_agents(fence, transfer, **options):
    agent = agents.Agent("payer", model=test_openai_agents.MODEL, tools=[agents.function_tool(transfer)])
    fence_agent(fence, agent, thread="invoice-42", **options)
    return lambda text: agents.Runner.run(agent, text)


@pytest.fixture
def dbos(tmp_path):
    url = f"sqlite:///{tmp_path}/dbos"
    DBOS(config={"name": "bank", "system_database_url": url, "run_admin_server": False, "log_level": "CRITICAL"})
    yield
    DBOS.destroy(destroy_registry=True)


@pytest.mark.parametrize("build", [with_pydantic_ai, with_openai_agents])
def test_a_workflow_recovers_from_any_step_and_pays_once(world, dbos, build):
    @DBOS.step()
    async def transfer(to: str, amount: int, idempotency_key: str) -> str:
        return world.transfer(to, amount, idempotency_key)

    @DBOS.step()
    async def last():
        return "finished"

    run = build(world.fence, transfer)

    @DBOS.workflow()
    async def flow():
        await run(prompt(pay(), pay("Carol")))
        return await last()

    async def main():
        with SetWorkflowID("first"):
            await flow()
        steps = len(await DBOS.list_workflow_steps_async("first"))
        forks = [await DBOS.fork_workflow_async("first", step) for step in range(1, steps + 2)]
        return {await each.get_result(polling_interval_sec=0.05) for each in forks}

    DBOS.launch()
    assert asyncio.run(main()) == {"finished"}
    assert (world.paid, world.reviews) == (["Bob", "Carol"], [])
