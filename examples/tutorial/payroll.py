"""Pays each person named on the command line: python payroll.py JOB NAME=AMOUNT... [--crash]

A name with no amount asks how much that person has had.
"""

import json
import sys
from pathlib import Path
from uuid import uuid4

from acrfence import Fence, Stopped

fence = Fence()
job, *words = sys.argv[1:]


@fence.tool
def transfer(to: str, amount: int, idempotency_key: str) -> str:
    """A bank that pays once for each key."""
    with open("bank.txt", "a+") as books:
        books.seek(0)
        if idempotency_key not in books.read():
            print(to, amount, idempotency_key, file=books)
            print(f"The bank pays {to} {amount}.")
    return f"{to} has been paid."


@fence.tool
def total(to: str) -> str:
    """Looks at the bank's books."""
    lines = [line.split() for line in Path("bank.txt").read_text().splitlines()]
    return f"{to} has had {sum(int(amount) for name, amount, _ in lines if name == to)}."


saved = Path(f"{job}.json")
checkpoint = json.loads(saved.read_text()) if saved.exists() else {"done": 0, "receipts": []}

steps = [word.partition("=") for word in words if word != "--crash"]
for to, _, amount in steps[checkpoint["done"] :]:
    with fence.thread(job, receipts=checkpoint["receipts"]) as thread:
        try:
            # A model writes a new key each time.
            print(transfer(to, int(amount), idempotency_key=str(uuid4())) if amount else total(to))
        except Stopped as stopped:
            sys.exit(f"Stopped ({stopped.reason}). {stopped.for_user}\n{stopped.review_url}")
    if "--crash" in words:
        sys.exit("Crashed before saving the checkpoint.")
    checkpoint = {"done": checkpoint["done"] + 1, "receipts": thread.receipts}
    saved.write_text(json.dumps(checkpoint))
