"""Follows docs/plugin-tutorial.md: writes its files and runs its `sh` blocks, word for word, in one shell."""

import json
import os
import re
import shlex
import sys
import sysconfig
import venv
from pathlib import Path

from tests.authoring.pages import blocks
from tests.folder import COMMAND
from tests.installs import run


def environment(place):
    """A virtual environment that sees this one's packages, so that the tutorial's pip needs no index."""
    venv.create(place, symlinks=True)
    (site,) = place.glob("lib/*/site-packages")
    (site / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    commands = {"streamkit": shlex.quote(COMMAND), "pip": "-m pip", "pytest": "-m pytest", "mypy": "-m mypy"}
    for name, start in commands.items():
        (place / "bin" / name).write_text(f'#!/bin/sh\nexec python {start} "$@"\n')
        (place / "bin" / name).chmod(0o755)
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}  # pip reads 0 as no isolation
    return offline | {"PATH": os.pathsep.join([str(place / "bin"), str(Path(sys.executable).parent), os.defpath])}


def script():
    for head, code in blocks("plugin-tutorial.md"):
        if file := re.search(r'title="(.*)"( append)?', head):
            yield f"printf %s {shlex.quote(code)} {'>>' if file[2] else '>'} {file[1]}"
        elif head == "sh":
            yield code
        else:
            assert head == "console", "a block that is not run must be marked as console"


def test_the_tutorial_works(tmp_path):
    env, package = environment(tmp_path / "env"), tmp_path / "streamkit-relative-error"
    printed = run("sh", "-exc", "\n".join(script()), cwd=tmp_path, env=env)
    assert "exactly once" in printed.lower()
    lines = [json.loads(line) for line in (package / "example" / "speeds.jsonl").read_text().splitlines()]
    ends = {line["key"]: [bucket["last"] for bucket in line["result"]["buckets"]] for line in lines}
    assert ends == {"fan": [2, 5, 7], "pump": [1, 6, 7]}
    assert all(1 <= line["certificate"]["ratio"] <= 1.1 for line in lines)

    algorithm = package / "src" / "streamkit_relative_error" / "algorithm.py"
    algorithm.write_text(algorithm.read_text().replace("<= guess", "<= 2 * guess"))
    assert "above the certified" in run("sh", "-c", "! pytest -k certificates_hold", cwd=package, env=env)
