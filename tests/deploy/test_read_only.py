"""Kernels in an install that its user cannot write to, as in the image."""

import os
import subprocess
import sys

KERNELS = """
from streamkit.api import kernel

@kernel
def double(x):
    return 2 * x
"""
# Root may write anywhere, unless it gives that right up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


def test_shipped_kernels_are_loaded_and_others_compiled(folder):
    install = (folder.path / folder.write("install/doubling.py", KERNELS)).parent

    def loaded(value, home):
        script = f"import sys; from doubling import double; assert double({value}) == 2 * {value}; "
        script += "print(int('numba' not in sys.modules and not double.stats.cache_misses))"
        env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(install), "HOME": str(home)}
        return int(subprocess.check_output([*UNPRIVILEGED, sys.executable, "-c", script], env=env))

    assert not loaded(1, home=install)
    try:
        for path in (install, install / "__pycache__"):
            path.chmod(0o555)
        assert loaded(2, home=install)
        assert not loaded(0.5, home=install)
        assert [loaded(0.5, home=folder.path) for _ in range(2)] == [0, 1]
    finally:
        for path in (install, install / "__pycache__"):
            path.chmod(0o755)
