"""Choosing a reply's format from `Accept`, as RFC 9110 lays out."""

from contextlib import suppress
from functools import lru_cache

from service.tables.payload import parse_content_type


@lru_cache(maxsize=64)
def negotiate(header: bytes, offers: tuple[str, ...]) -> str | None:
    """The best offer: by quality, then by how exactly and how early the caller names it."""
    ranges: dict[str, tuple[float, int, int]] = {}
    for place, entry in enumerate(filter(str.strip, header.decode("latin-1").split(","))):
        kind, parameters = parse_content_type(entry.strip())
        kind = "*/*" if kind == "*" else kind
        with suppress(ValueError):
            ranges.setdefault(kind, (float(parameters.get("q", 1)), -kind.count("*"), -place))
    if not ranges:
        return offers[0]

    def liking(offer: str) -> tuple[float, int, int]:
        kinds = (offer, offer.partition("/")[0] + "/*", "*/*")
        return next((ranges[kind] for kind in kinds if kind in ranges), (0, 0, 0))

    best = max(offers, key=liking)
    return best if liking(best)[0] > 0 else None
