"""Who may call what: API keys, Host names and cross-site requests."""

import base64
import binascii
import hashlib
import hmac
import re
from functools import lru_cache

from service.http.call import Call
from service.runtime.errors import ForbiddenError, UnauthenticatedError, quote
from service.runtime.settings import Settings, is_loopback

PROBES = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}
_DOCS = re.compile(r"/docs(/.*)?|/openapi\.json")
_READING_POSTS = re.compile(
    r"/predict(/batch)?|/evaluate(/models)?|/models/[^/]+/test|/v2/models/.+/infer"
)
_SAFE_METHODS = ("GET", "HEAD")


@lru_cache(maxsize=64)
def _host_name(header: bytes) -> tuple[str, bool]:
    host = header.decode("latin-1").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name, is_loopback(name)


def _digest(key: bytes) -> bytes:
    # Digests are equally long, so comparing them hides a key's length too.
    return hashlib.blake2b(key, digest_size=16).digest()


class Access:
    def __init__(self, settings: Settings) -> None:
        self._keys = [(_digest(key.encode()), True) for key in settings.api_keys]
        self._keys += [(_digest(key.encode()), False) for key in settings.read_keys]
        self._hosts = {_host_name(host.encode())[0] for host in settings.allowed_hosts}

    def check(self, call: Call, method: str, path: str) -> None:
        if path in PROBES:
            return
        headers, safe = call.headers, method in _SAFE_METHODS
        if not safe and (b"origin" in headers or b"sec-fetch-site" in headers):
            _refuse_cross_site(headers)
        if not self._keys:
            self._check_host(headers.get(b"host", b""))
        elif not (safe and _DOCS.fullmatch(path)):
            may_write = call.may_write = self._authenticate(call)
            if not (may_write or safe or (method == "POST" and _READING_POSTS.fullmatch(path))):
                raise ForbiddenError(
                    "read_only_key", "This key may predict, evaluate and read. Use a full API key."
                )

    def _check_host(self, header: bytes) -> None:
        """Stops a web page from reaching a keyless server by pointing its own name at it."""
        name, loopback = _host_name(header)
        if not (loopback or name in self._hosts or "*" in self._hosts):
            raise ForbiddenError(
                "host_not_allowed",
                f"Without API keys this server does not answer to the name {quote(name)}. "
                "Add it to FITLINE_ALLOWED_HOSTS, or set FITLINE_API_KEYS.",
            )

    def _authenticate(self, call: Call) -> bool:
        scheme, _, key = call.headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"basic":
            try:
                key = base64.b64decode(key).partition(b":")[2]
            except binascii.Error:
                key = b""
        elif scheme.lower() != b"bearer":
            key = b""
        call.caller = _digest(key.strip())
        known = may_write = False
        for digest, writes in self._keys:
            if hmac.compare_digest(digest, call.caller):
                known, may_write = True, may_write or writes
        if not known:
            raise UnauthenticatedError(
                "unauthorized",
                "Send a valid key as Authorization: Bearer KEY, or as the password in a browser.",
            )
        return may_write


def _refuse_cross_site(headers: dict[bytes, bytes]) -> None:
    site = headers.get(b"sec-fetch-site")
    if site is None:  # Browsers send it only to HTTPS and loopback addresses.
        same = headers[b"origin"].partition(b"://")[2].lower() == headers.get(b"host", b"").lower()
    else:
        same = site in (b"same-origin", b"none")
    if not same:
        raise ForbiddenError(
            "cross_site", "A page from another site may not send this. Call it from a server."
        )
