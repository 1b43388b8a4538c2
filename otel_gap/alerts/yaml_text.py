"""YAML that reads well, and that Go's parser takes as Python's does."""

import re

import yaml

_HEADER = "# Written by `otel-gap alerts`.\n"
_PLAIN = re.compile(r"[A-Za-z_][\w./-]+", re.ASCII)


class _Dumper(yaml.SafeDumper):
    """A YAML writer that uses no aliases and quotes what parsers disagree on."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Parsers disagree on which bare words are numbers or booleans (`1e3`, `y`), so most are quoted."""
        style = "|" if "\n" in text else None if _PLAIN.fullmatch(text) else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style if _is_safe(text) else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def yaml_text(document: object) -> str:
    return _HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)


def _is_safe(text: str) -> bool:
    return text.replace("\n", "").isprintable()
