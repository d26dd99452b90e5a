"""Real agents pay through the fence while its parts are killed. docs/explanation/faults.md describes the run."""
