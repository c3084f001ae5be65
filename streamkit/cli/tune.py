"""`streamkit tune`."""

from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from streamkit.api import OutputRecord, Result
    from streamkit.config.pipeline import Pipeline, SummarySpec


def tune(
    context: typer.Context,
    arguments: Annotated[list[str], typer.Argument(metavar="[TYPE] FILE", help="With the flags of summarize.")],
) -> None:
    """Try several settings on files, and suggest one for each series.

    It takes the flags of `summarize`, and writes nothing. TYPE is needed only if several types can be tuned.

    \b
      streamkit tune export.csv --value '*' --time ts
    """
    from streamkit.api import UsageError
    from streamkit.registry import installed

    types = installed().types
    tunable = sorted(name for name, offers in types.by_name.items() if any(k.defines("tuner") for _, k in offers))
    if arguments[0] not in types and len(tunable) == 1:
        arguments = [*tunable, *arguments]
    if arguments[0] not in tunable:
        raise UsageError(f"give a type that can be tuned before the file: {', '.join(tunable) or 'none is installed'}")
    root: Any = context.find_root()
    summarize = root.command.get_command(root, "summarize")
    with summarize.make_context("tune", arguments, parent=root, obj=_tune) as parsed:
        summarize.invoke(parsed)


def _tune(pipeline: "Pipeline") -> None:
    """Takes the pipeline that `summarize` would run."""
    from dataclasses import replace

    import anyio
    import yaml
    from rich.console import Console

    from streamkit.api import Results, UsageError
    from streamkit.cli.printing import prints_to_stderr
    from streamkit.cli.progress import ProgressBar
    from streamkit.cli.terminal import print_table
    from streamkit.connectors.memory import MemorySink
    from streamkit.runtime.runner import Runner

    if pipeline.sink.connector.settings is not None:
        raise UsageError("tune writes no results; leave out --output")
    (spec,) = pipeline.summaries.values()
    trying = replace(spec, kind=replace(spec.kind, declared=spec.kind.declared.tuner()))
    batches: list[Results] = []
    plan = replace(pipeline, summaries={spec.name: trying}).with_sinks(MemorySink(batches), pipeline.rejected.connector)
    with prints_to_stderr(), ProgressBar() as bar:
        anyio.run(Runner(plan, progress=bar.show).run)
    records = sorted(
        (record for batch in batches for record in batch.records), key=lambda r: (r.key or "", r.field or "")
    )
    if not records:
        raise UsageError("the files hold no readings to try settings on")

    series = _grouped(records, lambda record: (record.key, record.field))
    advice = {name: spec.kind.declared.advice(spec.settings, trials) for name, trials in series.items()}
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 1000
    print_table(console, [{"key": key, "field": field, **one.figures} for (key, field), one in advice.items()])
    print(next(iter(advice.values())).legend, "For a pipeline file:", sep="\n\n", end="\n\n")
    print(
        yaml.safe_dump({"summaries": {spec.name: _suggested(spec, records)}}, sort_keys=False, allow_unicode=True),
        end="",
    )


def _grouped(records: "list[OutputRecord]", name_of: Any) -> "dict[Any, list[Result]]":
    groups: dict[Any, list[Result]] = {}
    for record in records:
        groups.setdefault(name_of(record), []).append(record.result)
    return groups


def _suggested(spec: "SummarySpec", records: "list[OutputRecord]") -> dict[str, Any]:
    """The summary's section, with settings for each field if there are several, or else for each of a few keys."""
    from streamkit.cli.terminal import MOST_ROWS

    def settings(trials: "list[Result]") -> dict[str, Any]:
        return spec.kind.declared.advice(spec.settings, trials).settings

    section = {"type": spec.kind.name, **spec.settings.model_dump(mode="json", exclude_defaults=True)}
    for setting, name in (("fields", "field"), ("overrides", "key")):
        groups = _grouped(records, attrgetter(name))
        if None not in groups and (name == "field" or len(groups) <= MOST_ROWS):
            return section | {setting: {own: settings(trials) for own, trials in groups.items()}}
    return section | settings([record.result for record in records])
