from acrfence._cli import main

raise SystemExit(main())
