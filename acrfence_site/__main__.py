import sys

from acrfence_site.cli import main

if __name__ == "__main__":
    sys.exit(main())
