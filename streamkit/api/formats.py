"""Readers of files."""


class Format:
    name: str
