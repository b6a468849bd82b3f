"""Storing an exported model as the next version of a name."""

from fitline.options import ImportOptions
from service.actions.saving import Write
from service.models.exchange import read_export
from service.reading import json_scan
from service.reading.options import read_options
from service.reading.payload import Payload
from service.reading.text import BOM
from service.runtime.errors import TooLargeError
from service.runtime.settings import MIB

# Room for the summary of the widest model, which is larger than other JSON bodies may be.
MAX_IMPORT_BYTES = 1024 * MIB


def import_model(payload: Payload, write: Write) -> bytes:
    options, body = read_options(ImportOptions, {}, payload.pairs), payload.body
    if body.size > MAX_IMPORT_BYTES:
        raise TooLargeError("body_too_large", f"An export may have {MAX_IMPORT_BYTES:,} bytes.")
    write.scratch.reserve(6 * body.size, "This import")
    data = body.read(0, body.size)
    # A real export is large only by its base64 text. Many small values take far more memory.
    write.scratch.reserve(120 * data.count(b",") + 200 * data.count(b"["), "This import")
    model = read_export(json_scan.loads(data.removeprefix(BOM)), write.scratch.settings)
    name = read_options(ImportOptions, {"name": options.name or model.description["name"]}).name
    return write.save(name, model, imported=True)
