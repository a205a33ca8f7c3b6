import sys

from lookhere_cli.main import main

sys.exit(main())
