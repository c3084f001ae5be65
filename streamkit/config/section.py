"""What the sections of a pipeline file have in common."""

from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, ValidationInfo


class Section(pydantic.BaseModel):
    """Frozen, and refusing unknown keys. Validated with the pipeline file's folder as the context."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def _from_pipeline(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "") / path.expanduser()


def _path_text(value: Any) -> Any:
    if isinstance(value, Path):
        return value
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "" or "\0" in str(value):
        raise ValueError("expected a path")
    return str(value)


def listed(value: Any) -> Any:
    """Lets one item stand for a list of one."""
    return value if isinstance(value, list) else [value]


PathText = Annotated[Path, BeforeValidator(_path_text)]
LocalPath = Annotated[PathText, AfterValidator(_from_pipeline)]
"""A path that the pipeline file gives relative to itself."""
