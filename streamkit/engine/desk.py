"""What the tracks of one engine share, and where their results wait for the end of a step."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from streamkit.api import Row, Settings, Summary
from streamkit.batch import Line
from streamkit.config.pipeline import Pipeline, SummarySpec
from streamkit.engine.blame import blamed
from streamkit.engine.host import Host
from streamkit.engine.lines import OUTPUT_VERSION, summary_id, written_certificate, written_settings
from streamkit.engine.output import Output
from streamkit.engine.pane import Pane
from streamkit.engine.windows import Windows


class _Entry(NamedTuple):
    spec: SummarySpec
    key: str | None
    pane: Pane
    final: bool
    rows: Iterable[Row]
    summary: Summary | None


class Desk:
    def __init__(self, pipeline: Pipeline, host: Host) -> None:
        self.host = host
        self.windows = Windows(pipeline.window)
        self.open_panes = 0
        self._pipeline = pipeline.name
        self._entries: list[_Entry] = []
        self._restarts = 0
        self._settings: dict[int, tuple[Settings, dict[str, Any]]] = {}

    def post(
        self, spec: SummarySpec, key: str | None, pane: Pane, final: bool, rows: Iterable[Row], summary: Summary | None
    ) -> None:
        self._entries.append(_Entry(spec, key, pane, final, rows, summary))

    def count_restarts(self, pane: Pane, restarts: int) -> None:
        self._restarts += restarts - pane.restarts
        pane.restarts = restarts

    def settings(self, settings: Settings) -> dict[str, Any]:
        """As written. Worked out once, and kept with the settings themselves so that their `id` is not reused."""
        if id(settings) not in self._settings:
            self._settings[id(settings)] = settings, written_settings(settings)
        return self._settings[id(settings)][1]

    def clear(self, output: Output) -> Output:
        """Moves all that waits into `output`."""
        entries, self._entries = self._entries, []
        if self.windows.size:
            entries.sort(key=lambda entry: (entry.pane.window, entry.key or ""))
        for entry in entries:
            try:
                output.lines += self._lines(entry)
            except Exception as error:
                raise blamed(error, entry.spec, [entry.key]) from error
        output.restarts, self._restarts = self._restarts, 0
        return output

    def _lines(self, entry: _Entry) -> list[Line]:
        spec, key, pane, final, rows, summary = entry
        window = self.windows.describe(pane.window)
        identity = summary_id(self._pipeline, spec.name, key, window, pane.part)
        head = {
            "version": OUTPUT_VERSION,
            "kind": "row",
            "id": identity,
            "pipeline": self._pipeline,
            "summary": spec.name,
            "type": spec.kind.name,
        }
        place = {"key": key, "window": window, "part": pane.part, "final": final}
        lines = [{**head, "id": f"{identity}-{position}", **place, "result": result} for position, result in rows]
        if summary is not None:
            lines.append(
                {
                    **head,
                    "kind": "summary",
                    "settings": self.settings(spec.settings_for(key)),
                    **place,
                    "count": pane.count,
                    "missing": pane.missing,
                    "certificate": written_certificate(summary.certificate),
                    "result": summary.result,
                }
            )
        return lines
