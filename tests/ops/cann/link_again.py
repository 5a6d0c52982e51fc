"""Adds the kernels' objects to a library the way CANN's util/recompile_binary.py does.

The command comes from link.txt, which only the Makefile generator writes, and is split at spaces.
"""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    _, root, target, folder = sys.argv
    command = Path(root, "CMakeFiles", f"{target}.dir", "link.txt").read_text()
    objects = [str(path) for path in Path(folder).rglob("*.o")]
    assert objects, f"no object was installed in {folder}"
    subprocess.run(" ".join([command, *objects]).split(), cwd=root, check=True)
