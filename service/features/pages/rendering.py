"""From a template to a reply. Links are relative, so they work behind a proxy with any prefix."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from fitline import media
from fitline.tables import labelled, scale_of
from service.features.pages import figures
from service.http.call import Call
from service.http.negotiation import negotiate
from service.http.reply import Reply, problem_reply

if TYPE_CHECKING:
    import jinja2

_HTML = "text/html"
_PAGES = re.compile(r"/|/models/[^/]*/(report|try|groups|history)")


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    filters = (figures.number, figures.short, figures.score, figures.p_value, figures.percent)
    environment.filters |= {each.__name__: each for each in (*filters, figures.moment, labelled)}
    environment.globals |= {"scale_of": scale_of, "script": static_text("forms.js")}
    return environment


@cache
def static_text(name: str) -> str:
    return files(__package__).joinpath("templates", name).read_text("utf-8")


@cache
def _policy() -> bytes:
    """No other script runs, whatever a name holds."""
    digest = base64.b64encode(hashlib.sha256(static_text("forms.js").encode()).digest())
    return (
        b"default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; script-src 'sha256-%s'"
    ) % digest


def page(call: Call, template: str, status: int = 200, **values: Any) -> Reply:
    root = "../" * (call.path.count("/") - 1) or "./"
    html = _templates().get_template(template).render(values, root=root, may_write=call.may_write)
    # A report may go in a dashboard's frame, but no other site may dress up the form that writes.
    framing = b"; frame-ancestors 'self'" * (call.path == "/")
    headers = [(b"content-security-policy", _policy() + framing)]
    return Reply(html.encode(), f"{_HTML}; charset=utf-8", status, headers)


def refusal_reply(call: Call, problem: dict[str, Any]) -> Reply:
    """A page if a browser asked for one. Programs get JSON, there too."""
    reply = problem_reply(problem, call.path)
    accept = call.headers.get(b"accept", b"")
    if not _PAGES.fullmatch(call.path) or negotiate(accept, (media.JSON, _HTML)) != _HTML:
        return reply
    shown = page(call, "problem.html", problem["status"], problem=problem)
    shown.raw_headers += [each for each in reply.raw_headers if not each[0].startswith(b"content-")]
    return shown
