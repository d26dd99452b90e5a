"""Checking a ledger from outside. It follows docs/reference/ledger-format.md, and shares no code with the server."""


class Untrue(Exception):
    """The evidence does not hold. The text says what is wrong with it."""
