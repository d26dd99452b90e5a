"""The kinds of odd behaviour that raise an alert."""

from enum import StrEnum
from typing import NamedTuple


class AlertKind(StrEnum):
    RESTORE_STORM = "restore_storm"
    CRASHING_TOOL = "crashing_tool"
    SPENT_CREDENTIALS = "spent_credentials"
    HIGH_RATE = "high_rate"
    NEW_TOOL = "new_tool"


TITLES = {
    AlertKind.RESTORE_STORM: "A storm of restores",
    AlertKind.CRASHING_TOOL: "A tool keeps crashing before a restore",
    AlertKind.SPENT_CREDENTIALS: "Repeated tries with spent credentials",
    AlertKind.HIGH_RATE: "A rate far above the usual",
    AlertKind.NEW_TOOL: "First use of an irreversible tool",
}


class Anomaly(NamedTuple):
    kind: AlertKind
    tool: str  # empty if it is about the agent as a whole
    summary: str  # holds figures and our own words only, so it is safe in any channel
    evidence: list[str]  # ledger entries, oldest first
