"""`streamkit warm`. Running all of it takes too long here."""

import pytest

from streamkit.config.load import build
from streamkit.registry import installed
from tests.installs import put_plugin

PLUGIN = """
import os
from streamkit.api import Summarizer, Summary, ValueSettings, hookimpl

class Nothing(Summarizer):
    name, settings_model = "nothing", ValueSettings
    count = 0
    def update(self, records): self.count += len(records); {update}
    def summary(self): return Summary(self.count, {{}})
    def dump(self): return {{"count": self.count}}
    def restore(self, state): self.count = state["count"]

@hookimpl
def streamkit_summarizers(): return [Nothing]

@hookimpl
def streamkit_warm_ups(): return [{{"type": "nothing", "value": "x"}}]
"""


def test_it_runs_the_types_that_are_named(folder):
    assert folder.streamkit("warm", "max-error").stderr.startswith("max-error ... ")
    assert "did you mean 'max-error'" in folder.streamkit("warm", "max-eror", status=2).stderr


@pytest.mark.parametrize(
    ("update", "status", "words"),
    [("pass", 0, "nothing ... "), ("1 / 0", 1, "ZeroDivisionError"), ("os._exit(9)", 1, "a compiling process died")],
)
def test_packages_are_warmed_in_processes_of_their_own(folder, update, status, words):
    env = put_plugin(folder, "nothing", PLUGIN.format(update=update)) | {"NUMBA_NUM_THREADS": "2"}
    printed = folder.streamkit("warm", "max-error", "nothing", env=env, status=status).stderr
    assert words in printed and (status or "max-error ... " in printed)


@pytest.mark.parametrize("name", [name for name, kind in installed().types.items() if "streamkit-summ" in kind.package])
def test_every_bundled_type_has_valid_summaries_to_warm(name, tmp_path):
    own = [warm_up for warm_up in installed().warm_ups if not callable(warm_up) and warm_up["type"] == name]
    given = {"source": {"file": "in.csv"}, "time": "time", "summaries": {f"s{i}": s for i, s in enumerate(own)}}
    assert build(given | {"key": "key", "window": "4h"}, tmp_path / "p.yaml", live=True).summaries
