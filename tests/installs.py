"""Plugins that are installed for one test, in a folder that only its commands see."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "plugins" / "examples"


def run(*command, cwd=None, env=None):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip_install(target, *packages):
    """Builds and installs packages with no index. Returns the environment in which they are found."""
    options = ("--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--upgrade")
    run(sys.executable, "-m", "pip", "install", *options, "--target", target, *packages)
    return {"PYTHONPATH": str(target)}


def put_plugin(folder, name, source):
    """Leaves what pip would leave of a package with one module. Returns the environment in which it is found."""
    info = f"site/streamkit_{name}-1.0.dist-info"
    folder.write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: streamkit-{name}\nVersion: 1.0\n")
    folder.write(f"{info}/entry_points.txt", f"[streamkit]\n{name} = streamkit_{name}\n")
    folder.write(f"site/streamkit_{name}.py", dedent(source))
    # Cached bytecode would hide a second release of the same length that is written within one second.
    return {"PYTHONPATH": str(folder.path / "site"), "PYTHONDONTWRITEBYTECODE": "1"}
