"""Values as JSON."""

from typing import Any

import msgspec
import numpy as np

from streamkit.api import OutputRecord, StreamkitError
from streamkit.api.results import RowAt, as_structs


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise StreamkitError(f"a plugin's result holds a {type(value).__name__}, which JSON cannot hold")


_encoder = msgspec.json.Encoder(enc_hook=_plain)
to_json_lines = _encoder.encode_lines


def to_json(value: Any) -> bytes:
    if not isinstance(value, OutputRecord):
        return _encoder.encode(value)
    if type(at := value.content) is RowAt:  # The `result` of one row in columns would make the dicts of all.
        (result,) = as_structs(at.rows.columns, at.index, at.index + 1)
        return _encoder.encode(msgspec.structs.replace(value, content=result))
    return _encoder.encode(value.as_dict())
