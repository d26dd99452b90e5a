"""The per-tenant ledger: appending entries, chaining them, and reading them back."""
