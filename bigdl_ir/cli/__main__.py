import sys

from bigdl_ir.cli import main

sys.exit(main())
