"""Renders templates with what every page shares: escaping, the security policy and the limit on size."""

import base64
import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from otel_gap.durations import format_ms, format_time
from otel_gap.report import finding_wording, plain_words, wording

_MAX_TEXT_LENGTH = 1200
_SCRIPTS = ("waterfall.js", "traces.js", "view.js", "live.js")


class ByteBudget:
    """Bytes that the repeated parts of a page may take."""

    def __init__(self, size: int) -> None:
        self._left = size

    def take(self, parts: Iterable[Markup]) -> list[Markup]:
        """The first of the parts, as many as fit."""
        taken = []
        for part in parts:
            if len(part) > self._left:
                break
            self._left -= len(part)
            taken.append(part)
        return taken


def render_part(template: str, **values: object) -> Markup:
    """In ASCII, so that a page survives any pipe's encoding, and its length is its size."""
    text = _environment().get_template(f"{template}.html").render(values)
    return Markup(text.encode("ascii", "xmlcharrefreplace").decode())


def render_page(template: str, *, served: bool = False, **values: object) -> str:
    """A file may load nothing. A page that is `served` may also ask its own server."""
    style, script = _asset("report.css"), Markup("\n").join(map(_asset, _SCRIPTS))
    own = "'self'" if served else "'none'"
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; "
        f"connect-src {own}; base-uri 'none'; form-action {own}; require-trusted-types-for 'script'"
    )
    page = render_part(template, style=style, script=script, policy=Markup(policy), served=served, **values)
    return f"{page}\n"


@cache
def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "templates" / name).read_text(encoding="ascii"))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _as_shown(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return plain_words.shortened(str(value), _MAX_TEXT_LENGTH) if is_text else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_as_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "ms": format_ms,
        "time": format_time,
        "number": "{:,}".format,
        "short": plain_words.shortened,
        "short_names": plain_words.with_short_names,
        "counted": wording.counted,
        "percent": lambda share: "<1%" if 0 < share < 0.005 else f"{share:.0%}",
    }
    environment.globals |= {
        "wording": wording,
        "finding_wording": finding_wording,
        "plain_words": plain_words,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
