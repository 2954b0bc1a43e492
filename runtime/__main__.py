import sys

from .commands.measure import main

sys.exit(main())
