import subprocess
import sys

CALLEE = "from streamkit.api import kernel\n\n@kernel\ndef step(x):\n    return x + {}\n"
CALLER = "from streamkit.api import kernel\nfrom mine.callee import step\n\n@kernel\ndef run(x):\n    return step(x)\n"
PROGRAM = "from mine.caller import run; print(run(1), len(run.stats.cache_misses))"


def test_a_kernel_is_compiled_again_only_when_a_file_that_it_imports_changes(tmp_path):
    def result_and_compilations():
        return subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True).split()

    (package := tmp_path / "mine").mkdir()
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE.format(1))
    assert [result_and_compilations(), result_and_compilations()] == [["2", "1"], ["2", "0"]]
    (package / "other.py").write_text("UNUSED = 1\n")
    (package / "caller.py").touch()
    assert result_and_compilations() == ["2", "0"]
    (package / "callee.py").write_text(CALLEE.format(100))
    assert result_and_compilations() == ["101", "1"]


def test_a_kernel_is_compiled_again_when_a_constant_that_came_with_a_star_changes(tmp_path):
    (package := tmp_path / "mine").mkdir()
    (package / "__init__.py").write_text("from .constants import *\n" + CALLEE.format("STEP"))
    for step in (1, 100):
        (package / "constants.py").write_text(f"STEP = {step}\n")
        program = "from mine import step; print(step(0))"
        assert int(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)) == step


def test_a_kernel_is_compiled_again_when_the_class_of_its_argument_was_renamed(tmp_path):
    (package := tmp_path / "mine").mkdir()
    (package / "__init__.py").write_text("from streamkit.api import kernel\n@kernel\ndef run(x):\n    return x.a\n")
    for name in ("Old", "Renamed"):
        (package / "kinds.py").write_text(f"from typing import NamedTuple\nclass {name}(NamedTuple):\n    a: int\n")
        program = f"from mine import kinds, run; print(run(kinds.{name}(7)))"
        assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "7\n"


def test_a_kernel_is_compiled_again_when_the_fields_of_its_argument_change_places(tmp_path):
    (package := tmp_path / "mine").mkdir()
    (package / "__init__.py").write_text("from streamkit.api import kernel\n@kernel\ndef run(x):\n    return x.a\n")
    for fields in ("a b", "b a "):
        (package / "kinds.py").write_text(
            f"from collections import namedtuple\nPair = namedtuple('Pair', {fields!r})\n"
        )
        program = "from mine import kinds, run; print(run(kinds.Pair(a=7, b=8)))"
        assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "7\n"


def test_two_processes_that_compile_at_once_keep_their_code_apart(tmp_path):
    """The second process is made to miss the first one's entry, as it would if both read the index before writing."""
    (tmp_path / "mine.py").write_text("from streamkit.api import kernel\n@kernel\ndef run(x):\n    return x + x\n")

    def output(call):
        return subprocess.check_output([sys.executable, "-c", f"import mine; print(mine.run({call}))"], cwd=tmp_path)

    output("x=1")
    (index,) = tmp_path.glob("__pycache__/*.nbi")
    first = index.read_bytes()
    index.unlink()
    output("x=0.5")
    index.write_bytes(first)
    assert output("x=3") == b"6\n"
