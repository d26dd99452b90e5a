"""The speed benchmark: `python -m bench.speed`. docs/performance.md explains each measure."""
