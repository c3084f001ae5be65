"""The fixtures of all tests, how tests are shared among workers, and the quick tier."""

import signal
import subprocess
import threading
from collections import Counter, defaultdict

import numpy as np
import pytest

pytest.register_assert_rewrite("tests.folder", "tests.kafka.lab", "tests.kafka.outside", "tests.simulation.records")

from tests.folder import Folder  # noqa: E402

# A shell starts a background job with Ctrl-C ignored, and the commands that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGTERM])

QUICK_CASES = 4
"""The quick tier runs so many cases of a parametrized test, evenly spread."""


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a few cases of each test that starts no other process")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a server name an `xdist_group`. They take long, so they begin first.

    Any other file stays on one worker, so that its fixtures are made, and its kernels compiled, once.
    """
    if config.option.quick:
        cases = defaultdict(list)
        for item in items:
            if not (item.get_closest_marker("xdist_group") or item.get_closest_marker("faults")):
                cases[item.path, item.originalname].append(item)
        kept = [item for own in cases.values() for item in own[:: -(-len(own) // QUICK_CASES)]]
        config.hook.pytest_deselected(items=list(set(items).difference(kept)))
        items[:] = kept
    items.sort(key=lambda item: not item.get_closest_marker("xdist_group"))
    for item in items:
        if not (item.get_closest_marker("xdist_group") or item.get_closest_marker("faults")):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-{item.path.stem}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    """The quick tier skips a test as soon as it starts a process, be that a server, a browser or the command."""
    start = subprocess.Popen.__init__

    def skip(*arguments, **options):
        if threading.current_thread() is threading.main_thread():  # On another thread, a skip would never arrive.
            pytest.skip("it starts another process")
        start(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        if session.config.option.quick and not session.config.pluginmanager.has_plugin("dsession"):
            patch.setattr(subprocess.Popen, "__init__", skip)
        return (yield)


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", ())
    if fired := sum((Counter(dict(report.user_properties).get("faults")) for report in reports), Counter()):
        kinds = ", ".join(f"{kind} {count:,}" for kind, count in fired.most_common())
        terminalreporter.line(f"The simulation fired {fired.total():,} faults: {kinds}")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def folder(tmp_path):
    place = Folder(tmp_path)
    yield place
    place.stop_all()
