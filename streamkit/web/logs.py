"""Logs on standard error: text for people, or one JSON object a line. Secrets are struck out of both."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamkit.config.pipeline import Pipeline

_LEVELS = ("debug", "info", "warning", "error")
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_HIDDEN = "***"


def set_up(service: "Pipeline | None" = None) -> None:
    """A `service` logs JSON unless a person is watching. Every other command logs text."""
    structured = service is not None and not sys.stderr.isatty()
    form = _chosen("STREAMKIT_LOG_FORMAT", ("text", "json")) or ("json" if structured else "text")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form == "json", service))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    # Libraries never go below warnings: their debug lines quote records and logins.
    logging.getLogger("streamkit").setLevel((_chosen("STREAMKIT_LOG_LEVEL", _LEVELS) or "info").upper())


def environment() -> dict[str, str]:
    """The variables under which `set_up` in a child process logs in the format of this one."""
    formatters = [handler.formatter for handler in logging.getLogger().handlers]
    as_json = any(isinstance(formatter, _Formatter) and formatter.as_json for formatter in formatters)
    return {"STREAMKIT_LOG_FORMAT": "json" if as_json else "text"}


def _chosen(variable: str, choices: Iterable[str]) -> str:
    if (value := os.environ.get(variable, "").lower()) and value not in choices:
        from streamkit.api import UsageError, suggest

        raise UsageError(f"{variable} is {value!r}; {suggest(value, choices)}")
    return value


class _Formatter(logging.Formatter):
    """Writes a log record as text or JSON, without the pipeline's secrets."""

    def __init__(self, as_json: bool, pipeline: "Pipeline | None") -> None:
        super().__init__()
        self.as_json = as_json
        self._context = {"pipeline": pipeline.name} if pipeline else {}
        self._secrets = sorted(set(_secrets(vars(pipeline).values())), key=len, reverse=True) if pipeline else []

    def format(self, record: logging.LogRecord) -> str:
        message = self._struck(record.getMessage())
        trace = self._struck(self.formatException(record.exc_info)) if record.exc_info else None
        if not self.as_json:
            shown = _CONTROL.sub(lambda found: repr(found[0])[1:-1], message.strip())  # A key must forge no line.
            return f"{record.levelname}: {shown}" + (f"\n{trace}" if trace else "")
        fields: dict[str, Any] = {
            "kind": "log",  # Rejected records may share the stream.
            "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds").replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            **self._context,
            "message": message,
        }
        for name, value in vars(record).items():
            if name not in _STANDARD:
                fields.setdefault(name, value if isinstance(value, int | float | None) else self._struck(str(value)))
        return json.dumps(fields | ({"exception": trace} if trace else {}))

    def _struck(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        return _LOGIN.sub(_HIDDEN, text)


def _secrets(settings: Iterable[object]) -> Iterator[str]:
    """Every secret among some settings, at any depth."""
    from pydantic import BaseModel, SecretStr

    from streamkit.config.pipeline import SummarySpec

    for setting in settings:
        if isinstance(setting, SecretStr) and (secret := setting.get_secret_value()):
            yield from (secret, repr(secret)[1:-1])
        elif isinstance(setting, BaseModel | SummarySpec):
            yield from _secrets(vars(setting).values())
        elif isinstance(setting, dict):
            yield from _secrets(setting.values())
        elif isinstance(setting, list | tuple):
            yield from _secrets(setting)
