"""What the installed plugins offer, as lines of text."""

import shutil
import textwrap
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from streamkit.registry import Kind, Offers, Registry


def catalog(registry: Registry) -> Iterator[str]:
    yield "Types"
    for name in sorted(registry.types):
        for package, kind in registry.types.by_name[name]:
            yield ""
            yield f"  {name}  ({package}){_clash(registry.types, name)}"
            yield from _described(kind)
    yield from _listed("Metrics", registry.metrics)
    yield from _listed("Formats", registry.formats)
    yield from _listed("Sources", registry.sources)
    yield from _listed("Sinks", registry.sinks)
    if registry.left_out:
        yield "\nLeft out"
        for plugin, cause in registry.left_out.items():
            yield _wrapped(f"  {plugin}: ", cause, indent=4)


def _described(kind: Kind) -> Iterator[str]:
    if about := (kind.declared.__doc__ or "").strip().partition("\n\n")[0]:
        yield _wrapped("    ", about)
    traits = {
        "needs order": kind.declared.ordered,
        "runs in the process pool": kind.declared.pooled,
        "differs from run to run": not kind.declared.repeatable,
        "can be verified": kind.defines("errors"),
        "can be merged": kind.defines("merge_results"),
        "answers `query`": kind.defines("bounds"),
        "gives its records back to `read`": kind.defines("unpack"),
        "answers searches over HTTP": kind.defines("snapshot"),
    }
    if held := [trait for trait, holds in traits.items() if holds]:
        yield _wrapped("    ", f"It {', '.join(held[:-1])}{' and ' * (len(held) > 1)}{held[-1]}.")
    fields = kind.declared.settings_model.model_fields
    width = max(map(len, fields), default=0)
    for name, field in fields.items():
        yield _wrapped(f"      {name:{width}}  ", _setting(field))


def _setting(field: FieldInfo) -> str:
    words = [field.description or ""]
    if get_origin(field.annotation) is Literal:
        words.append(f"One of: {', '.join(map(str, get_args(field.annotation)))}.")
    if field.is_required():
        words.append("Required.")
    elif field.default is not None and not field.default_factory:
        words.append(f"Default: {field.default}.")
    return " ".join(words)


def _listed(title: str, offers: Offers[Any]) -> Iterator[str]:
    by_package: dict[str, list[str]] = {}
    for name in sorted(offers):
        for package, _ in offers.by_name[name]:
            by_package.setdefault(package, []).append(name + _clash(offers, name))
    yield f"\n{title}"
    for package, names in by_package.items():
        yield _wrapped("  ", f"{', '.join(names)}  ({package})")


def _clash(offers: Offers[Any], name: str) -> str:
    return " [unusable: another package offers this name too]" * (len(offers.by_name[name]) > 1)


def _wrapped(head: str, text: str, indent: int | None = None) -> str:
    width = min(shutil.get_terminal_size((120, 0)).columns, 120)
    lines = textwrap.wrap(
        " ".join(map(str.strip, text.splitlines())).strip(),
        width,
        initial_indent=head,
        subsequent_indent=" " * (indent or len(head)),
        break_on_hyphens=False,
        break_long_words=False,
    )
    return "\n".join(lines) or head.rstrip()
