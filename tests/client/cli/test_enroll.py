import subprocess
import sys

from acrfence import Fence
from acrfence._protocol.keys import AgentKey
from tests.client.world import bank
from tests.support.server import environment
from tests.support.wire import Admin, over_http


def acrfence(*words, **variables):
    command = [sys.executable, "-m", "acrfence", *words]
    return subprocess.run(command, env=environment(**variables), capture_output=True, text=True)


def test_enroll_prints_a_key_that_works(one_job, world):
    done = acrfence("enroll", "billing", ACRFENCE_URL=world.url, ACRFENCE_ADMIN_TOKEN=world.token)
    name, key = done.stdout.strip().split("=")
    assert (done.returncode, name) == (0, "ACRFENCE_KEY")
    assert bank(Fence(world.url, key, spool_dir=world.spool))[0]("Bob") == {"payment": 1}


def test_enroll_explains_a_missing_or_wrong_token(live):
    for token, cause in [("", "ACRFENCE_ADMIN_TOKEN is not set"), ("not-a-token", "refused")]:
        done = acrfence("enroll", "billing", ACRFENCE_URL=live.url, ACRFENCE_ADMIN_TOKEN=token)
        assert (done.returncode, done.stdout) == (1, "")
        assert cause in done.stderr
        assert "Traceback" not in done.stderr


def test_add_key_rotates_the_key_of_an_agent_that_exists(live):
    owner = Admin(*live.new_tenant(), over_http(live.url))
    variables = {"ACRFENCE_URL": live.url, "ACRFENCE_ADMIN_TOKEN": owner.token}
    owner.agent("billing")

    assert "--add-key" in acrfence("enroll", "billing", **variables).stderr
    done = acrfence("enroll", "billing", "--add-key", **variables)

    [agent] = owner.get("/agents")["results"]
    assert AgentKey.parse(done.stdout.strip().removeprefix("ACRFENCE_KEY=")).id == agent["keys"][1]["id"]
