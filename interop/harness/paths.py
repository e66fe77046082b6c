"""Where the sources and the build output are."""

import os
from pathlib import Path

INTEROP = Path(__file__).resolve().parent.parent
SCRIPTS = INTEROP.parent / "scripts"
CACHE = Path(os.environ["INTEROP_CACHE"])
