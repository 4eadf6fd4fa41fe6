"""Our binding over oneDNN, and its C++ core."""

from bigdl_ir.runtime.executable import Executable, Store
from bigdl_ir.runtime.library import core, default_threads, describe, onednn_path
