"""Every write. Each action checks its actor, owns its transaction, and enters itself in the ledger."""
