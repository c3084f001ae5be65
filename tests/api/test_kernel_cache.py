import subprocess
import sys

CALLEE = "from streamkit.api import kernel\n\n@kernel\ndef step(x):\n    return x + {}\n"
CALLER = "from streamkit.api import kernel\nfrom mine.callee import step\n\n@kernel\ndef run(x):\n    return step(x)\n"
PROGRAM = "from mine.caller import run; print(run(1), len(run.stats.cache_hits))"


def test_a_kernel_is_compiled_again_when_another_file_of_its_package_changes(tmp_path):
    def result_and_hits():
        return subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True).split()

    (package := tmp_path / "mine").mkdir()
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER)
    (package / "callee.py").write_text(CALLEE.format(1))
    assert [result_and_hits(), result_and_hits()] == [["2", "0"], ["2", "1"]]
    (package / "callee.py").write_text(CALLEE.format(100))
    assert result_and_hits() == ["101", "0"]
