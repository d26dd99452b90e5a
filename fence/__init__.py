"""The fence: decision rules, storage, ledger and API."""
