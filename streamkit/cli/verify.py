"""`streamkit verify`."""

from pathlib import Path
from typing import Annotated

import typer

from streamkit.cli.arguments import PipelineFile
from streamkit.cli.printing import counted, prints_to_stderr
from streamkit.rounding import up

_SHOWN = 20


def verify(
    file: PipelineFile,
    written: Annotated[Path | None, typer.Option(metavar="RESULTS", help="What to check. Default: the sink.")] = None,
) -> None:
    """Check written results against the records of the source."""
    import anyio

    from streamkit.api import StreamkitError, UsageError
    from streamkit.cli.progress import ProgressBar
    from streamkit.config.load import load
    from streamkit.runtime.verify import audit_files

    pipeline = load(file)
    if not pipeline.bounded:
        raise UsageError(f"{file}: verify reads the source again, which needs a file source")
    with prints_to_stderr(), ProgressBar() as bar:
        findings = anyio.run(audit_files, pipeline, written, bar.show)
    if broken := findings.broken:
        print(*broken[:_SHOWN], *[f"and {len(broken) - _SHOWN:,} more"] * (len(broken) > _SHOWN), sep="\n")
        place = written or pipeline.sink.connector
        raise StreamkitError(f"{counted(len(broken), 'result')} in {place} failed the check against the source")
    for name, spec in pipeline.summaries.items():
        if name in findings.tightest:
            true, certified = findings.tightest[name]
            # A row has no certificate. It states its own error, which is what was checked.
            has_certificates = spec.kind.declared.writes_summaries(spec.settings)
            checked, bound = ("certificate", "certified") if has_certificates else ("row", "stated in its row")
            print(
                f"{name}: {counted(findings.checked[name], checked)} checked, none broken. "
                f"The largest true error is {up(true, 6)}, {bound} as at most {up(certified, 6)}."
            )
            if together := findings.overlapping[name]:
                print(f"  {together:,} of them are of overlapping parts, where a record counts for its best fit.")
            for remark in findings.remarks[name]:
                print(f"  {remark}")
        else:
            print(
                f"{name}: not checked, since {spec.kind.name} has no certificate here or cannot compute its true error."
            )
