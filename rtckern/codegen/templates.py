"""Jinja, set up for `templates/`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from rtckern.util.forking import no_fork

TEMPLATES = Path(__file__).parent.parent / "templates"

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


@no_fork()  # Jinja locks its caches, and imports a codec on first use
def render_template(name: str, context: Mapping[str, Any]) -> str:
    return _ENVIRONMENT.get_template(name).render(context)
