"""`python -m pytest_dataorder` is the `dataorder` command."""

import sys

from .frontend.cli.main import main

sys.exit(main())
