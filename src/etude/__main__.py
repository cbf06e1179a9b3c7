from etude.cli.main import main

raise SystemExit(main())
