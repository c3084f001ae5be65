"""The code in the pages of the docs."""

import re

from tests.installs import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name):
    """Each fenced block's first line, such as `python title="a.py"`, and its code."""
    return re.findall(r"^```(\w.*?)\n(.*?)^```$", page(name), re.MULTILINE | re.DOTALL)
