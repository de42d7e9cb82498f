"""Filling in the templates. Every value is escaped, and the page may run no script but its own."""

import base64
import functools
import hashlib
import shlex
from collections.abc import Mapping
from pathlib import Path

import jinja2

from bertune.core.terminal import duration
from bertune.tasks.metrics.intervals import format_interval

TEMPLATES = Path(__file__).parent / "templates"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    script = environment.get_template("sort.js").render().encode()
    environment.globals["script_hash"] = base64.b64encode(hashlib.sha256(script).digest()).decode()
    environment.filters |= {
        "duration": duration,
        "shell": shlex.join,
        "count": "{:,}".format,
        "score": "{:.4f}".format,
        "share": "{:.1%}".format,
        "interval": format_interval,
    }
    return environment


def render(template: str, content: Mapping[str, object], folder: Path, texts: bool) -> str:
    return _environment().get_template(template).render(content, name=folder.resolve().name, texts=texts)
