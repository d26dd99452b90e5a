"""Measure the fence against its peers and against itself under load. The exit status is 1 if a bound is missed."""

import argparse
import contextlib
from pathlib import Path

from bench.speed import histories, load, peers, plot, report, sizes, testbed
from bench.speed.figures import Figure, Run

_USUAL = (
    *(peers.loopback, peers.catch_up, peers.hop, peers.pooled),
    *(histories.histories, histories.limits, histories.storage),
    *(sizes.large, sizes.neighbour, sizes.largest),
)
_SLOW = (load.memory, load.threads, load.waiting, load.flood, load.ledger)
_MEASURES = {measure.__name__: measure for measure in (*_USUAL, *_SLOW)}
_QUICK_SCALE = 0.15


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--only", nargs="+", choices=_MEASURES)
    which.add_argument("--slow", action="store_true", help="the five slow measures, in place of the usual ones")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--scale", type=float, default=1, help="of every count and duration")
    size.add_argument("--quick", dest="scale", action="store_const", const=_QUICK_SCALE, help="rough figures")
    size.add_argument("--record", action="store_true", help="write the tables and the plot into docs/")
    parser.add_argument("--plot", type=Path, default=Path("speed.png"))
    options = parser.parse_args()
    if options.record and options.only:
        parser.error("--record writes whole tables, so it cannot go with --only")
    measures = [_MEASURES[name] for name in options.only] if options.only else _SLOW if options.slow else _USUAL

    print(report.figures([]), flush=True)
    found: list[Figure] = []
    with testbed.running() as running, contextlib.ExitStack() as stack:
        run = Run(running, options.scale, stack)
        for measure in measures:
            for figure in measure(run):
                print(report.row(figure), flush=True)
                found.append(figure)
    tables = {"slow" if options.slow else "figures": report.figures(found)}
    if run.alone:
        tables |= {"cases": report.cases(run), "capacity": report.capacity(run)}
        print("", tables["cases"], "", tables["capacity"], sep="\n")
        plot.draw(run, report.PAGE.parents[1] / "images" / "speed.png" if options.record else options.plot)
    if options.record:
        report.record(tables)
    return int(not all(figure.met for figure in found))


if __name__ == "__main__":
    raise SystemExit(main())
