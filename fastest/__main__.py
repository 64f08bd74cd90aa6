from fastest._cli import main

raise SystemExit(main())
