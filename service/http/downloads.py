"""Marking a reply as a file. Without that, /docs takes it for text and corrupts it."""

from fitline import media
from service.http.reply import Headers

ONNX = "application/octet-stream"
# Where a format has several endings, the first is the usual one.
_ENDINGS = {kind: ending for ending, kind in reversed(media.BY_EXTENSION.items())} | {ONNX: ".onnx"}


def as_download(stem: str, media_type: str) -> Headers:
    """`stem` is a fixed word or a model's reference, and so needs no escaping."""
    if media_type == media.JSON:
        return []
    value = f'attachment; filename="{stem}{_ENDINGS[media_type]}"'
    return [(b"content-disposition", value.encode())]
