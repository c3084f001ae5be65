"""The group of commands, which loads each of them only when it is wanted."""

import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

_BUILT_IN = {
    "run": "run",
    "summarize": "summarize",
    "check": "check",
    "verify": "verify",
    "tune": "tune",
    "query": "query",
    "read": "query",
    "merge": "merge",
    "report": "report",
    "serve": "report",
    "schema": "schema",
    "reset": "reset",
    "warm": "warm",
    "plugins": "plugins",
}
"""The module of each command, in the order of the help."""
_TAKE_A_TYPES_FLAGS = ("summarize", "tune")


class Commands(TyperGroup):
    """The built-in commands, and those that plugins add through entry points in the group `streamkit.commands`."""

    _is_complete = False

    def list_commands(self, ctx: Any) -> list[str]:
        self._load_all()
        return list(dict.fromkeys([*_BUILT_IN, *self.commands]))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in _BUILT_IN:
            self._load(cmd_name)
        else:
            self._load_all()
        return super().get_command(ctx, cmd_name)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Refuses a flag that takes one value and is given twice, of which the parser would silently keep the last."""
        name, command, arguments = super().resolve_command(ctx, args)
        if command:
            lenient = command.context_class(command, parent=ctx, resilient_parsing=True, **command.context_settings)
            given = command.make_parser(lenient).parse_args(list(arguments))[2]
            for flag in given:
                if given.count(flag) > 1 and not (flag.multiple or getattr(flag, "is_flag", True)):
                    from streamkit.api import UsageError

                    raise UsageError(f"{flag.opts[-1]} is given twice, but takes one value")
        return name, command, arguments

    def _load(self, name: str) -> None:
        if name not in self.commands:
            self.commands[name] = _command(name, getattr(import_module(f"streamkit.cli.{_BUILT_IN[name]}"), name))

    def _load_all(self) -> None:
        from importlib.metadata import entry_points

        if self._is_complete:
            return
        self._is_complete = True
        for name in _BUILT_IN:
            self._load(name)
        for point in sorted(entry_points(group="streamkit.commands"), key=lambda point: (point.name, point.value)):
            try:
                if point.name in self.commands:
                    raise ValueError("another command has that name")
                self.commands[point.name] = _command(point.name, point.load())
            except Exception as error:
                print(f"warning: the command {point.name!r} of {point.module} is left out: {error}", file=sys.stderr)


def _command(name: str, definition: Any) -> Any:
    """The command for a function, or for a `Typer` that has commands of its own."""
    if not isinstance(app := definition, typer.Typer):
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command(name, context_settings={"ignore_unknown_options": name in _TAKE_A_TYPES_FLAGS})(definition)
    return typer.main.get_command(app)
