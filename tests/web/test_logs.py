import json
import logging
from dataclasses import replace

import pytest
from pydantic import SecretStr

from streamkit.api import UsageError
from streamkit.web import logs
from tests.web.serving import pipeline_in

PASSWORD, TOKEN = 'hun"ter\\2', "open-sesame"
log = logging.getLogger("streamkit.test")


@pytest.fixture
def pipeline(folder, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    level = logging.getLogger("streamkit").level
    kafka = {"servers": "broker", "topic": "t", "sasl": {"mechanism": "PLAIN", "username": "u", "password": PASSWORD}}
    yield pipeline_in(folder, name="plant", source={"kafka": kafka}, http={"token": TOKEN})
    logging.getLogger("streamkit").setLevel(level)
    logging.captureWarnings(False)


def test_a_service_logs_one_object_a_line(pipeline, capsys):
    logs.set_up(pipeline)
    log.info("took %d\nrecords", 5, extra={"task": 3})
    log.debug("unasked")
    line = json.loads(capsys.readouterr().err)
    assert line.pop("time").endswith("Z")
    assert line == {
        "kind": "log",
        "level": "info",
        "logger": "streamkit.test",
        "pipeline": "plant",
        "message": "took 5\nrecords",
        "task": 3,
    }


@pytest.mark.parametrize("form", ["json", "text"])
def test_secrets_are_struck_out_everywhere(pipeline, capsys, monkeypatch, form):
    monkeypatch.setenv("STREAMKIT_LOG_FORMAT", form)
    monkeypatch.setenv("STREAMKIT_LOG_LEVEL", "debug")
    logs.set_up(pipeline)
    failure = ValueError(f"refused {PASSWORD!r}")
    logging.getLogger("a_library").error("%s at https://me:swordfish@registry/", PASSWORD, exc_info=failure)
    logging.getLogger("a_library").debug("a record")
    log.debug("sent %s", TOKEN, extra={"header": [TOKEN]})
    text = capsys.readouterr().err
    assert "refused '***'" in text and "sent ***" in text and "https://***@registry/" in text
    assert not any(word in text for word in ("hun", "sesame", "swordfish", "a record"))


def test_secrets_in_a_list_of_settings_are_struck_out(pipeline, capsys):
    logs.set_up(replace(pipeline, given={"brokers": [{"password": SecretStr("barley")}]}))
    log.warning("refused barley")
    assert json.loads(capsys.readouterr().err)["message"] == "refused ***"


def test_text_cannot_be_forged_by_a_key(pipeline, capsys):
    logs.set_up()
    log.warning("key %s", "a\nERROR: \x1b[2J")
    assert capsys.readouterr().err == "WARNING: key a\\nERROR: \\x1b[2J\n"


def test_a_wrong_level_names_the_variable(monkeypatch, pipeline):
    monkeypatch.setenv("STREAMKIT_LOG_LEVEL", "warn")
    with pytest.raises(UsageError, match=r"STREAMKIT_LOG_LEVEL.*'warning'"):
        logs.set_up()
