import sys

from remotedet.cli import main

sys.exit(main())
