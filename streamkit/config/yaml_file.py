"""Reads a pipeline file into plain data, and remembers the line of each key."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from streamkit.api import UsageError
from streamkit.config.problems import Place, SettingError

MAX_BYTES = 2**20
MAX_DEPTH = 64
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^}]*))?\})?")
_NAMED = re.compile(r"(?:(?<=alias)|(?<=anchor)|(?<=handle)) '[^']*'")
"""What PyYAML quotes of a text that begins with `*`, `&` or `!`, which may be a password."""
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


class YamlFile:
    """Scalars stay text unless they are `null`, `true`, `false`, or a number as Python would print it.

    So `007`, `no` and `1.10` arrive as written, and the setting that takes one decides what it means.
    """

    def __init__(self, path: Path, environment: Mapping[str, str]) -> None:
        self.path = path
        self._environment = environment
        self._lines: dict[Place, int] = {}
        self.blank: set[Place] = set()
        """The keys with nothing after them, not even `null`."""
        self._room = MAX_BYTES

    def read(self) -> Any:
        try:
            with self.path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"{self.path}: cannot read the pipeline file: {error.strerror}") from None
        if len(content) > MAX_BYTES:
            raise UsageError(f"{self.path}: a pipeline file may have at most 1 MiB; is this the right file?")
        return self.parse(content)

    def parse(self, content: bytes) -> Any:
        try:
            self._check_depth(content)
            root = yaml.compose(content, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            marks = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
            context = f" ({error.context} from line {marks[-1]})" if error.context else ""
            hint = _hint(str(error.problem), content)
            problem = _NAMED.sub("", f"{error.problem}{context}")
            raise UsageError(f"{self.path}:{marks[0]}: not valid YAML: {problem}; {hint}") from None
        except yaml.YAMLError:
            raise UsageError(f"{self.path}: not a text file in UTF-8; save it with that encoding") from None
        try:
            return self._plain(root, ()) if root else {}
        except SettingError as error:
            raise self.located(error) from None

    def located(self, error: SettingError) -> UsageError:
        """The error with the file, and the line of the nearest key that the file has."""
        places = (error.place[:n] for n in range(len(error.place), 0, -1))
        return UsageError(f"{self.path}:{next((self._lines[p] for p in places if p in self._lines), 1)}: {error}")

    def _check_depth(self, content: bytes) -> None:
        depth = 0
        for event in yaml.parse(content, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise UsageError(f"{self.path}: nested more than {MAX_DEPTH} levels deep")

    def _plain(self, node: yaml.Node, place: Place, depth: int = 0) -> Any:
        self._spend(1 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 1))
        if depth > MAX_DEPTH:
            raise SettingError(place[:2], f"nested more than {MAX_DEPTH} levels deep; does an alias hold itself?")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            raise SettingError(place, "YAML tags are not supported; quote a text that begins with !")
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*place, i), depth + 1) for i, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth + 1)
        assert isinstance(node, yaml.ScalarNode)
        if not (node.value or node.style):
            self.blank.add(place)
        if "${" in node.value:
            return _VARIABLE.sub(lambda found: self._variable(found, place), node.value)
        return node.value if node.style else _scalar(node.value)

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise SettingError(place, "a key must be a plain name; quote a value that holds braces")
            if key.tag == "tag:yaml.org,2002:merge":
                for part in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(base := self._plain(part, place, depth), dict):
                        raise SettingError(place, "<< takes a mapping, or a list of them")
                    merged = base | merged
                continue
            self._spend(len(key.value))
            here = (*place, key.value)
            earlier, self._lines[here] = self._lines.get(here), key.start_mark.line + 1
            if key.value in own:
                raise SettingError(here, f"this key is already given on line {earlier}; remove one of them")
            own[key.value] = self._plain(value, here, depth)
        return merged | own

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise UsageError(f"{self.path}: a pipeline file may have at most 1 MiB after its aliases are expanded")

    def _variable(self, found: re.Match[str], place: Place) -> str:
        name, default = found.groups()
        if found[0] == "$${":
            return "${"
        if name is None:
            raise SettingError(place, "write ${NAME} or ${NAME:-default}, or $${ for the characters themselves")
        if default is not None:
            return self._environment.get(name) or default
        if name not in self._environment:
            raise SettingError(
                place, f"the environment variable {name} is not set; set it, or write ${{{name}:-default}}"
            )
        return self._environment[name]


def _hint(problem: str, content: bytes) -> str:
    if "'\\t'" in problem:
        return "indent with spaces"
    if "'`'" in problem:
        return "remove the backticks"
    if (at := content.find("\u00a0".encode())) >= 0:
        return f"line {len(content[: at + 1].splitlines())} has a no-break space, as from a web page; type a plain one"
    return "check the indentation, and quote text that holds : { } [ ] * or %"


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        number = msgspec.json.decode(text, type=int | float)
    except msgspec.MsgspecError:
        return text
    return number if str(number) == text else text
