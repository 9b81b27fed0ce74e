import sys

from stylebert.cli import main

sys.exit(main())
