"""The speed benchmark: `python -m bench.speed`. docs/explanation/performance.md explains each measure."""
