"""How the names and globs that a pipeline gives are compared with the names of fields and keys."""

import fnmatch
import re
import unicodedata
from functools import lru_cache


def loose(name: str) -> str:
    """A name in a form for lenient comparison, which ignores case, spacing, a byte order mark and a leading `#`."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().lstrip("\ufeff# \t").split()) or name.strip()


def is_glob(name: str) -> bool:
    """Only `*` is special, since names such as `power[1]` and `valid?` are common."""
    return "*" in name


def glob_matches(glob: str, name: str) -> bool:
    """Whether the whole name fits the glob, in which `*` stands for any characters, dots included."""
    return _compiled(glob).match(name) is not None


def field_matches(glob: str, field: str) -> bool:
    """Like `glob_matches`, where `power[*]` may also stand for `power.*`."""
    return glob_matches(glob, field) or ("[" in glob and glob_matches(dotted(glob), field))


def enters_array(glob: str, name: str) -> bool:
    """Whether the glob looks at the items of the array called `name`. It does only if it spells that name out."""
    return dotted(glob).partition("*")[0].startswith(name + ".")


def may_match_inside(glob: str, name: str) -> bool:
    """Whether the glob can match a field inside the object called `name`."""
    start, inside = dotted(glob).partition("*")[0], name + "."
    return start.startswith(inside) or inside.startswith(start)


def dotted(field: str) -> str:
    """The field with its array items after dots: `power[1]` is `power.1`."""
    return re.sub(r"\[(\d+|\*)\]", r".\1", field) if "[" in field else field


@lru_cache(maxsize=4096)
def _compiled(glob: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", glob)))
