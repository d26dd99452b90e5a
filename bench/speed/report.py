"""A run's figures as Markdown, for the terminal and for their places in docs/explanation/performance.md."""

import math
import os
import platform
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from bench.speed.figures import Figure, Run

PAGE = Path(__file__).resolve().parents[2] / "docs/explanation/performance.md"
_RATE = 10_000  # calls a second
_BUSY = 0.6  # of each core, so that queues stay short


def machine() -> str:
    return f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, DBOS {version('dbos')}."


def row(figure: Figure) -> str:
    verdict = "" if not figure.bound else "met" if figure.met else "**missed**"
    return f"| {figure.name} | {figure.value:.2f} | {figure.bound} | {verdict} | {figure.detail} |"


def figures(found: Iterable[Figure]) -> str:
    return "\n".join(
        [machine(), "", "| measure | result | bound | | from |", "|---|--:|---|---|---|", *map(row, found)]
    )


def cases(run: Run) -> str:
    lines = ["| case | p50 ms | p99 ms | calls a second | CPU ms a call | caller | web | Postgres | workers |"]
    lines.append("|---|" + "--:|" * 8)
    for name, alone in run.alone.items():
        together = run.together[name]
        cpu = " | ".join(f"{ms:.2f}" for ms in (together.cpu_ms, *together.cpu_ms_by_part.values()))
        lines.append(f"| {name} | {alone.p50:.2f} | {alone.p99:.2f} | {together.rate:,.0f} | {cpu} |")
    return "\n".join(lines)


def capacity(run: Run) -> str:
    lines = [f"| part | CPU ms a call | cores for {_RATE:,} calls a second, {_BUSY:.0%} busy |", "|---|--:|--:|"]
    for part, ms in run.together["guarded call"].cpu_ms_by_part.items():
        if part != "caller":
            lines.append(f"| {part} | {ms:.2f} | {math.ceil(ms / 1000 * _RATE / _BUSY)} |")
    return "\n".join(lines)


def record(tables: dict[str, str]) -> None:
    """Each table replaces what stands between its name's two comments."""
    page = PAGE.read_text()
    for name, table in tables.items():
        before, _, after = re.split(rf"<!-- /?{name} -->", page)
        page = f"{before}<!-- {name} -->\n{table}\n<!-- /{name} -->{after}"
    PAGE.write_text(page)
