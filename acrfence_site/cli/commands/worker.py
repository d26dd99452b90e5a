"""Runs the background work: tasks, the periodic sweeps and the ledger's sealer. Any number may run at once."""

from acrfence_site.cli import connecting, startup
from acrfence_site.runtime import supervisor

# One process for each queue, so that slow tasks cannot hold up a sweep.
_QUEUES = ("sweeps", "tasks")
COMMANDS = [["worker", "--queue", queue] for queue in _QUEUES]


def run(argv: list[str]) -> int:
    """Runs the workers until a signal stops them."""
    parser = startup.parser("worker", __doc__)
    parser.add_argument("--queue", choices=_QUEUES, help="serve only this queue; `sweeps` includes the sealer")
    options = parser.parse_args(argv)
    with startup.configured(options.data_dir):
        from acrfence_site.cli import schema
        from acrfence_site.runtime import background

        schema.require_usable()
        connecting.release()
        if options.queue:
            return background.work(options.queue)
        with supervisor.until_signalled() as pause, supervisor.children(*COMMANDS) as children:
            while True:
                pause()
                for child in children:
                    child.revive()
    return 0
