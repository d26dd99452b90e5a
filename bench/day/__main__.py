"""Plays an ordinary day of support conversations, and counts duplicates, swallowed actions and reviews."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from acrfence import FenceError
from acrfence._cli.admin import Admin
from bench.day.run import MODES, Score, play
from bench.speed import testbed


def main() -> int:
    """Exit status 1 if a fenced mode duplicated or lost an action, or had a needless review."""
    parser = argparse.ArgumentParser(prog="python -m bench.day", description=__doc__)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--conversations", type=int, default=50, help="of six messages each (default: %(default)s)")
    parser.add_argument("--mode", choices=MODES, action="append", help="play only this one; may be repeated")
    parser.add_argument(
        "--here",
        action="store_true",
        help="send the traffic to ACRFENCE_URL with ACRFENCE_ADMIN_TOKEN, and replace that tenant's policy",
    )
    options = parser.parse_args()
    if options.conversations < 1:
        parser.error("--conversations must be at least 1")
    scores: dict[str, Score] = {}
    try:
        with tempfile.TemporaryDirectory() as spool, closing(Admin()) if options.here else _temporary() as admin:
            for mode in options.mode or MODES:
                scores[mode] = play(MODES[mode], admin, Path(spool), options.seed, options.conversations)
                print(_lines(mode, scores[mode]), flush=True)
    except FenceError as error:
        print(error, file=sys.stderr)
        return 2
    print("Messages, by what happened:", dict(next(iter(scores.values())).events.most_common()))
    return int(any(score.falls_short(MODES[mode]) for mode, score in scores.items()))


@contextmanager
def _temporary() -> Iterator[Admin]:
    with testbed.running() as bed, bed.server() as server, closing(server.tenant().admin) as admin:
        yield admin


def _lines(mode: str, score: Score) -> str:
    counts = f"{len(score.duplicates)} duplicates, {len(score.swallowed)} swallowed, {len(score.given_up)} given up"
    causes = f"\n    reviews after: {dict(score.reviews.most_common())}" if score.reviews else ""
    turns = f"{score.model_turns} turns of the model ({score.notices} after a notice)"
    return f"{mode}: {score.wishes} actions wanted, {counts}, {turns}, {score.reviews.total()} reviews{causes}"


if __name__ == "__main__":
    sys.exit(main())
