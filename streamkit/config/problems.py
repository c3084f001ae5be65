"""Turns pydantic's findings into one plain message."""

from collections.abc import Mapping
from types import NoneType
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from streamkit.api import Settings, UsageError, suggest
from streamkit.registry import Kind, Registry

Place = tuple[str | int, ...]

_EXAMPLES: dict[str | int, str] = {
    "source": "file: readings.csv",
    "sink": "file: out.jsonl",
    "rejected": "file: rejected.jsonl",
    "metrics": "file: metrics.jsonl",
    "summaries": "shape: {type: max-error, value: temperature, buckets: 64}",
    "where": "site: oslo",
}


class SettingError(UsageError):
    """A mistake at a place in a pipeline, such as `("summaries", "shape", "buckets")`."""

    def __init__(self, place: Place, cause: str) -> None:
        super().__init__(f"{'.'.join(map(str, place))}: {cause}" if place else cause)
        self.place = place
        self.cause = cause


def checked_settings(registry: Registry, kind: Kind, given: Mapping[str, Any], place: Place = ()) -> Settings:
    try:
        return registry.settings(kind, given)
    except ValidationError as error:
        raise first_problem(error, kind.declared.settings_model, given, place) from None


def first_problem(error: ValidationError, model: type[BaseModel], given: Any, place: Place = ()) -> SettingError:
    """The validation error that the user should mend first. Values are never repeated, since they may be secrets."""
    # A misspelt key is also reported as a missing one; in a union, the branch that got furthest is the one meant.
    finding = min(error.errors(), key=lambda e: (e["type"] != "extra_forbidden", -len(e["loc"])))
    inside: list[str | int] = []
    for step in finding["loc"]:  # The names of a union's branches are left out.
        if step in (given if isinstance(given, Mapping) else range(len(given)) if isinstance(given, list) else ()):
            given = given[step]
            inside.append(step)
    place = (*place, *inside)
    if finding["type"] == "extra_forbidden":
        keys = _keys(model, inside[:-1])
        if given is None and {"password", "key_password", "token"} & {*keys}:  # It may be a piece of a secret.
            return SettingError(place[:-1], "a key has no value; put a space after each colon, and quote secrets")
        return SettingError(place, f"unknown key; {suggest(str(place[-1]), keys)}")
    if finding["type"] == "missing":
        return SettingError(place, f"{finding['loc'][-1]!r} is required; add it")
    if finding["type"] in ("model_type", "dict_type"):
        keys = _keys(model, inside)[:2] if finding["type"] == "model_type" else []
        usual = ", ".join(f"{key}: …" for key in keys) or "name: value"
        example = _EXAMPLES.get(place[-1], usual) if place else "source: …, summaries: …"
        return SettingError(place, f"expected keys with values, as in {{{example}}}")
    return SettingError(place, finding["msg"].removeprefix("Value error, ").replace("Input should", "it should"))


def _keys(model: type[BaseModel], place: list[str | int]) -> list[str]:
    for step in place:
        if isinstance(step, str) and step in model.model_fields:
            model = _model_in(model.model_fields[step].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, (_model_in(part) for part in get_args(annotation) if part is not NoneType)), None)
