"""Renders the HTML reports. Every template extends `frame.html`, which holds the style."""

from typing import Any

import jinja2


def render(package: str | None, template: str, /, **values: Any) -> bytes:
    """Renders `template`, a file in `package`, with HTML escaping."""
    loaders = [jinja2.PackageLoader(str(name), ".") for name in (package, __package__)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(template).render(values).encode()
