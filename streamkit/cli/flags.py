"""Turns the flags of `summarize` into a pipeline."""

import csv
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from streamkit.api import UsageError, named, suggest
from streamkit.cli.printing import prints_to_stderr
from streamkit.config.load import build
from streamkit.config.pipeline import Pipeline
from streamkit.config.problems import Place, SettingError
from streamkit.registry import installed

_FLAGS: dict[Place, str] = {
    ("time", "field"): "time",
    ("time", "format"): "time-format",
    ("time", "unit"): "time-unit",
    ("window", "size"): "window",
    ("window", "records"): "window",
    ("window", "timezone"): "window-timezone",
    ("sink", "file"): "output",
    ("sink",): "output",
    ("rejected", "file"): "rejected",
}


class _Listed(list[str]):
    """A flag's items. Until the file is seen, the whole text may instead be one name that has commas."""

    def __init__(self, text: str) -> None:
        super().__init__(part.strip() for part in next(csv.reader([text], skipinitialspace=True), [""]))
        self.text = text


def split(text: str | None) -> list[str] | None:
    """The items between commas. One that has a comma can be put in double quotes."""
    return None if text is None else _Listed(text)


def summary_and_files(arguments: list[str], common: Iterable[str] = ()) -> tuple[dict[str, Any], list[str]]:
    """Tells TYPE and the FILEs from the flags that only the type knows. `common` names the others, for hints."""
    given: dict[str, str | None] = {}
    plain: list[str] = []
    words = iter(arguments)
    for word in words:
        if word == "-" or not word.startswith("-"):
            plain.append(word)
            continue
        name, equals, value = word.lstrip("-").partition("=")
        if name in given:
            raise UsageError(f"--{name} is given twice")
        given[name] = value if equals else next(words, None)
        if given[name] is None or (not equals and str(given[name]).startswith("--")):
            raise UsageError(f"--{name} needs a value")
    if len(plain) < 2:
        raise UsageError(
            "give a type and a file, as in: streamkit summarize max-error in.csv --value temp --buckets 64"
        )
    fields = installed().types.find(plain[0]).declared.settings_model.model_fields
    summary: dict[str, Any] = {"type": plain[0]}
    for name, text in given.items():
        if name in ("fields", "overrides") and name not in fields:
            summary[name] = _value(name, text or "", dict)
            continue
        if (setting := name.replace("-", "_")) not in fields:
            valid = [*(field.replace("_", "-") for field in fields), *common]
            raise UsageError(f"{plain[0]} has no flag --{name}; {suggest(name, valid)}")
        summary[setting] = _value(name, text or "", fields[setting].annotation)
    return summary, plain[1:]


def conditions(flags: list[str]) -> dict[str, Any]:
    """A summary's `where`, from flags such as `site=oslo` and `depth=0..70`."""
    where: dict[str, Any] = {}
    for flag in flags:
        field, equals, value = flag.partition("=")
        low, dots, high = value.partition("..")
        if not equals or (field in where and (dots or isinstance(where[field], dict))):
            raise UsageError("--where takes FIELD=VALUE, once for each value, or FIELD=MIN..MAX, once for each field")
        choice = {"": None, "true": True, "false": False}.get(value.lower(), value)  # as in YAML
        where[field] = {"min": low or None, "max": high or None} if dots else [*where.get(field, []), choice]
    return where


def attachments(flags: list[str] | None) -> dict[str, str]:
    """The source's `attach`, from flags such as `emb=vectors.npy`."""
    files: dict[str, str] = {}
    for flag in flags or ():
        field, _, file = flag.partition("=")
        if not (field and file) or field in files:
            raise UsageError("--attach takes FIELD=FILE, as in emb=vectors.npy, once for each field")
        files[field] = file
    return files


def pipeline(sections: dict[str, Any], summary: dict[str, Any]) -> Pipeline:
    """`sections` has `None` for each flag that was not given."""
    if "time" in (given := _given(sections)) and "field" not in given["time"]:
        raise UsageError("--time-format, --time-unit and --timezone describe a field; name it with --time")
    try:
        given["summaries"] = {summary["type"]: summary}
        with prints_to_stderr():  # Plugins check their settings here.
            return build(_settled(given, _names_with_commas(given).__contains__), Path("summarize"))
    except SettingError as error:
        raise UsageError(_about_a_flag(error)) from None


def _names_with_commas(given: dict[str, Any]) -> set[str]:
    """The texts of flags that have commas, and are each the name of a field in the first file."""
    texts: set[str] = set()

    def noted(text: str) -> bool:
        texts.add(text)
        return True

    whole = _settled(given, noted)
    if texts:
        from streamkit.connectors.bounded import browse

        with suppress(UsageError), browse(build(whole, Path("summarize")).context()) as files:
            return set(filter(files.has_field, texts))
    return set()


def _settled(value: Any, is_name: Callable[[str], bool]) -> Any:
    """The settings with each flag's text either split, or kept whole as a field's name."""
    if isinstance(value, dict):
        return {name: item if name == "source" else _settled(item, is_name) for name, item in value.items()}
    if isinstance(value, _Listed):
        names = [value.text] if len(value) > 1 and is_name(value.text) else list(value)
        return names[0] if len(names) == 1 else names
    if isinstance(value, list) and any(isinstance(item, _Listed) for item in value):  # The flag was repeated.
        return [name for item in value for name in named(_settled(item, is_name))]
    return value


def _about_a_flag(error: SettingError) -> str:
    """The error's message, with the flag in place of the pipeline's setting."""
    place = error.place
    if place[0] != "summaries":
        name = _FLAGS.get(place[:2], place[:2][-1])
    elif place[2:] == ("type",):
        return f"{place[1]}: {error.cause.replace('needs time', 'needs --time')}"
    elif len(place) > 2:
        name = place[2]
    else:
        return re.sub(r"^'(\w+)' is required", lambda found: f"{_spelt(found[1])} is required", error.cause)
    return f"{_spelt(name)}: {error.cause}"


def _spelt(setting: str | int) -> str:
    return f"--{str(setting).replace('_', '-')}"


def _given(section: dict[str, Any]) -> dict[str, Any]:
    """The section without the settings whose flags were not given."""
    values = ((name, _given(value) if isinstance(value, dict) else value) for name, value in section.items())
    return {name: value for name, value in values if value is not None and value != {}}


def _value(flag: str, text: str, annotation: Any) -> Any:
    """A flag's text in the form that its setting takes: as it is, as a list, or as a YAML mapping."""
    if _is_literal(annotation, text):
        return text
    if text.startswith("{") and not _takes(annotation, str):
        from streamkit.config.yaml_file import YamlFile

        return YamlFile(Path(f"--{flag}"), os.environ).parse(text.encode())
    if _takes(annotation, list) and not _takes(annotation, str):
        return list(_Listed(text))
    return _Listed(text) if _takes(annotation, list) and "," in text else text


def _is_literal(annotation: Any, text: str) -> bool:
    """Whether the text is one of a setting's fixed words, such as `auto`."""
    parts = get_args(annotation)
    return text in parts if get_origin(annotation) is Literal else any(_is_literal(part, text) for part in parts)


def _takes(annotation: Any, kind: type) -> bool:
    """Whether a setting may be a `kind`."""
    origin = get_origin(annotation) or annotation
    if origin in (list, tuple, dict):
        return kind is (dict if origin is dict else list)
    return origin is kind or any(_takes(part, kind) for part in get_args(annotation))
