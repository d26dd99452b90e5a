#!/usr/bin/env python3
"""The `acrfence-server` command line, run from a checkout."""

import sys

from acrfence_site.cli import main

if __name__ == "__main__":
    sys.exit(main())
