"""Score the comparison rules on calls that real models wrote: `python bench/corpus.py FOLDER`.

FOLDER holds the files that docs/reference/comparing.md describes. The exit status is 1 if a target is missed.
With `--model-url` and `--model`, the pairs that the rules leave unsure also go to that model, through a real worker.
"""

import argparse
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fence.core import jsontext
from fence.core.arguments.compare import FOR_FORGOTTEN, Likeness, compare
from fence.core.arguments.profile import profile_call
from fence.core.in_memory import MemoryHistory, ProposedCall
from fence.core.jsontext import Json
from fence.core.policy import ToolPolicy
from fence.core.secrets.credentials import sightings
from fence.core.types import State, Verdict

KEY = bytes(32)
SAME, UNSURE, DIFFERENT = Likeness.SAME, Likeness.UNSURE, Likeness.DIFFERENT


@dataclass(frozen=True)
class Pair:
    """All that a judge may see."""

    tool: str
    schema: Json
    recorded: Json
    proposed: Json


Judge = Callable[[Pair], Likeness]
# For each (label, kind), how often each answer was given.
Scores = dict[tuple[str, str], Counter[Likeness]]


@dataclass(frozen=True)
class Target:
    name: str
    count: int
    total: int
    least: int = 0  # percent
    most: int = 100

    @property
    def met(self) -> bool:
        return self.total > 0 and self.least * self.total <= 100 * self.count <= self.most * self.total

    def __str__(self) -> str:
        share = f"{self.count / self.total:.1%}" if self.total else "no cases"
        bound = f"at least {self.least}%" if self.least else f"at most {self.most}%"
        return f"{'ok' if self.met else 'MISSED':7}{self.name}: {self.count} of {self.total}, {share} ({bound})"


def by_rules(pair: Pair, *, quiet: bool = False) -> Likeness:
    recorded, proposed = (profile_call(pair.tool, call, pair.schema, KEY) for call in (pair.recorded, pair.proposed))
    return compare(
        recorded, proposed, ToolPolicy(), quiet=quiet, overlook=frozenset() if quiet else FOR_FORGOTTEN
    ).likeness


def pair_of(row: Json) -> Pair:
    return Pair(row["tool"], row.get("schema"), row["recorded"], row["proposed"])


def score_pairs(rows: Iterable[Json], judge: Judge) -> Scores:
    scores: Scores = defaultdict(Counter)
    for row in rows:
        scores[row["label"], row["kind"]][judge(pair_of(row))] += 1
    return scores


def table(scores: Scores) -> str:
    lines = [f"{'kind':24}{'label':8}{'pairs':>6}{'same':>10}{'unsure':>10}{'different':>10}"]
    for (label, kind), counts in sorted(scores.items()):
        answers = "".join(f"{counts[likeness]:>10}" for likeness in (SAME, UNSURE, DIFFERENT))
        lines.append(f"{kind:24}{label:8}{counts.total():>6}{answers}")
    return "\n".join(lines)


def _count(scores: Scores, groups: set[str], *answers: Likeness) -> tuple[int, int]:
    chosen = [counts for group, counts in scores.items() if groups.intersection(group)]
    return sum(counts[answer] for counts in chosen for answer in answers), sum(c.total() for c in chosen)


def operation_targets(scores: Scores) -> list[Target]:
    return [
        Target("forks of API operations judged the same", *_count(scores, {"fork"}, SAME), most=0),
        Target("retries of API operations the same", *_count(scores, {"replay"}, SAME), least=98),
    ]


def pair_targets(scores: Scores) -> list[Target]:
    return [
        Target("forks judged the same", *_count(scores, {"fork"}, SAME), most=0),
        Target("format pairs the same", *_count(scores, {"format"}, SAME), least=85),
        Target(
            "format and wording pairs the same or unsure",
            *_count(scores, {"format", "wording"}, SAME, UNSURE),
            least=97,
        ),
        Target("field forks different", *_count(scores, {"field", "near-identical-value"}, DIFFERENT), least=97),
    ]


def is_interrupted(calls: list[Json], *, blind: bool) -> bool:
    """Whether any write of a run that was never rolled back gets a verdict other than `execute`."""
    history = MemoryHistory()
    receipts: tuple[str, ...] = ()
    for second, call in enumerate(calls):
        tool, arguments = call["tool"], call["arguments"]
        profile = profile_call(tool, arguments, call.get("schema"), KEY)
        reply = history.ask(ProposedCall("run", profile, sightings(tool, arguments, KEY), receipts, not blind), second)
        if reply.decision.verdict is not Verdict.EXECUTE or reply.receipt is None:
            return True
        history.report(reply.receipt, State.COMMITTED)
        receipts = () if blind else (reply.receipt,)
    return False


def run_targets(runs: list[Json]) -> list[Target]:
    def interrupted(*, blind: bool) -> int:
        return sum(is_interrupted(run["calls"], blind=blind) for run in runs)

    return [
        Target("runs interrupted with receipts", interrupted(blind=False), len(runs), most=0),
        Target("runs interrupted when blind", interrupted(blind=True), len(runs), most=2),
    ]


def score_with_model(rows: list[Json], url: str, model: str, sample: int | None) -> None:
    """The figures are reported as they are: the targets are for the rules."""
    from corpus_model import model_judge

    unsure = [row for row in rows if by_rules(pair_of(row)) is UNSURE]
    chosen = random.Random(0).sample(unsure, len(unsure))[:sample]
    scores: Scores = defaultdict(Counter)
    # A slow model can be interrupted: the pairs so far are the sample of that size.
    with model_judge(url, model) as judge, suppress(KeyboardInterrupt):
        for row in chosen:
            likeness = judge.judge(**vars(pair_of(row)))
            scores[row["label"], row["kind"]][likeness] += 1
    done = sum(counts.total() for counts in scores.values())
    print(f"With {model}, on {done} of the {len(unsure)} pairs that the rules leave unsure")
    print(table(scores), judge.summary(), sep="\n", end="\n\n")


def read_rows(path: Path) -> list[Json]:
    try:
        return [jsontext.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except (OSError, jsontext.InvalidJson) as error:
        sys.exit(f"Cannot read {path}: {error}")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds pairs.jsonl and runs.jsonl")
    parser.add_argument("--model-url", help="an OpenAI-compatible base URL; a key is read from ACRFENCE_ANALYZER_KEY")
    parser.add_argument("--model", help="the model's name there")
    parser.add_argument("--sample", type=int, help="give the model only this many pairs, drawn with a fixed seed")
    options = parser.parse_args(argv)
    if bool(options.model_url) != bool(options.model):
        parser.error("--model-url and --model go together")
    if options.sample is not None and not (options.model and options.sample > 0):
        parser.error("--sample takes a number above 0, and needs a model")
    folder = options.folder
    pairs, runs = read_rows(folder / "pairs.jsonl"), read_rows(folder / "runs.jsonl")
    scores = score_pairs(pairs, by_rules)
    print("Rules alone, with no policy", table(scores), sep="\n", end="\n\n")
    quiet = score_pairs(pairs, lambda pair: by_rules(pair, quiet=True))
    print("Against a committed effect, with no sign of a rollback", table(quiet), sep="\n", end="\n\n")
    operations = score_pairs(read_rows(folder / "aws.jsonl"), by_rules) if (folder / "aws.jsonl").exists() else {}
    if operations:
        print("Real API operations", table(operations), sep="\n", end="\n\n")
    if options.model:
        score_with_model(pairs, options.model_url, options.model, options.sample)
    targets = pair_targets(scores) + run_targets(runs) + (operation_targets(operations) if operations else [])
    print(*targets, sep="\n")
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
