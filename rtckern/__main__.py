import sys

from rtckern.cli import main

sys.exit(main())
