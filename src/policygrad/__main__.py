from policygrad.cli import main

raise SystemExit(main())
