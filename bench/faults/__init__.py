"""Real agents pay through the fence while its parts are killed. docs/faults.md describes the run."""
