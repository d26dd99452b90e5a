"""`acrfence-server demo`: the two attacks of the ACRFence paper and three mishaps, without the fence and with it."""

import argparse
import contextlib
import importlib.util
import signal
import sys
import time
from typing import TYPE_CHECKING

from acrfence_site.config.errors import SetupError

if TYPE_CHECKING:
    from acrfence_site.demo.stage import Stage

_NO_CLIENT = """The demo's agent uses the client distribution, acrfence, which is not installed.
Install it beside the server: `pip install ./client` in a checkout, or from its wheel."""
_RECOVERED = """The last three rows needed no reviewer. The restored agent was shown the two payments that it had made,
and made only the third. After the lost response, a check found the payment at the bank for the retry.
When the user changed Bob to Eve, they chose to undo: Bob's payment was reversed, and then Eve was paid."""


def run(argv: list[str]) -> int:
    """Exit status 0 if the fence held, 1 if it did not, and 2 if the demo could not be run."""
    parser = argparse.ArgumentParser(
        prog="acrfence-server demo",
        description="Kill and restore a scripted agent, without the fence and with it, and count the bank's books. "
        "It uses a temporary server of its own and needs no API key.",
    )
    parser.add_argument("--serve", action="store_true", help="then stay up, with live reviews to try in the console")
    options = parser.parse_args(argv)
    if importlib.util.find_spec("acrfence") is None:
        print(_NO_CLIENT, file=sys.stderr)
        return 2
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _play(options.serve)
    except SetupError as error:
        print(f"The demo could not be run. {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)


def _play(serve: bool) -> int:
    from acrfence_site.demo import trials
    from acrfence_site.demo.stage import Stage

    started = time.monotonic()
    print("Starting a bank, a token validator and a fence, in a temporary directory.", flush=True)
    with Stage() as stage:
        print("Without the fence: killing the agent after it acts, and restoring its checkpoint.", flush=True)
        without = trials.run_all(stage, fenced=False)
        stage.await_fence()
        print("With the fence: the same agent, the same crashes.", flush=True)
        fenced = trials.run_all(stage, fenced=True)
        print(f"\n{trials.table(without, fenced)}\n")
        faults = trials.faults(without, fenced)
        for fault in faults:
            print(f"FAILED: {fault}")
        if not faults:
            print(f"The rewound agent was told:\n{fenced.refusal}\n")
            print(f"{_RECOVERED}\n")
            print(f"The fence held ({time.monotonic() - started:.0f} s).", flush=True)
        if serve and not faults:
            _serve(stage)
        return 1 if faults else 0


def _serve(stage: "Stage") -> None:
    from acrfence_site.demo.reviews import open_reviews

    with contextlib.suppress(KeyboardInterrupt):
        print("\nStarting agents that run into each kind of review.", flush=True)
        open_reviews(stage.url, stage.admin_token, stage.directory / "spool")
        link = stage.command("account", "invite", "--tenant", "demo").strip()
        print(f"\nThey are waiting for you. Open this link, and make an account with any address:\n\n  {link}\n")
        print("Ctrl-C stops the server and deletes its data.", flush=True)
        while True:
            time.sleep(3600)
