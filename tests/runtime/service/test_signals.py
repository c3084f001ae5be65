from signal import SIGINT, SIGTERM
from unittest.mock import Mock

import pytest

from streamkit.runtime.service import wiring


@pytest.mark.parametrize(("echo_seconds", "heard"), [(1000, 3), (0, 2)])
async def test_a_signal_that_is_repeated_at_once_is_one_request(monkeypatch, echo_seconds, heard):
    sent, service = [], Mock()

    async def signals():
        for number in (SIGTERM, SIGTERM, SIGINT):
            sent.append(number)
            yield number

    monkeypatch.setattr(wiring, "_ECHO_SECONDS", echo_seconds)
    monkeypatch.setattr(wiring, "_abandon", abandon := Mock())
    await wiring._stop_on_signal(signals(), service)
    assert (len(sent), service.stop.call_count, abandon.call_count) == (heard, 1, 1)
