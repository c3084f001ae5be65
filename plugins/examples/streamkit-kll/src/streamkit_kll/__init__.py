"""The type `kll`: an example of a `Summarizer` around another library's sketch."""

from typing import Any

from streamkit.api import SummaryType, hookimpl
from streamkit_kll.quantiles import Kll

STREAMKIT_API = 1


@hookimpl
def streamkit_summarizers() -> list[type[SummaryType[Any]]]:
    return [Kll]
