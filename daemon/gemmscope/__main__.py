import sys

from gemmscope.cli.main import main

sys.exit(main())
