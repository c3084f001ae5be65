"""Signals to a service whose last step never ends."""

from signal import SIGINT, SIGTERM

import pytest

from tests.folder import eventually
from tests.runtime import toys
from tests.runtime.service.test_faults import T0, pipeline


@pytest.mark.parametrize(
    ("constants", "later", "cause"),
    [
        ({"_ECHO_SECONDS": 0}, [SIGTERM], "stopped at once"),
        ({"_ECHO_SECONDS": 1000}, [SIGTERM, SIGINT], "stopped at once"),
        ({"_ECHO_SECONDS": 1000, "STOP_SECONDS": 2}, [SIGTERM], "could not finish within 2 s"),
    ],
    ids=["repeated later", "another signal", "repeated at once"],
)
def test_a_second_signal_stops_at_once_unless_it_is_an_echo_of_the_first(folder, constants, later, cause):
    folder.write("site/sitecustomize.py", f"from streamkit.runtime import service\nvars(service).update({constants})")
    folder.jsonl("in.jsonl", [{"k": "a", "ts": T0, "v": toys.SLEEP}])
    service = folder.start("run", pipeline(folder, "pooled-trace"), "--drain", env=toys.install(folder))
    eventually(lambda: "sleeping" in folder.log(service))
    service.send_signal(SIGTERM)
    eventually(lambda: "stopping after one last commit" in folder.log(service))
    for number in later:
        service.send_signal(number)
    assert service.wait(120) == 1
    assert f"{cause}; the next run goes on from the last commit" in folder.log(service)
