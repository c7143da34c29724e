"""`python -m singa_like`."""

import sys

from singa_like.commands import main

sys.exit(main())
