"""Storing an exported model as the next version of a name."""

from fitline.options import ImportOptions
from service.features.fit.saving import Saved, Write
from service.model.exchange import read_export
from service.runtime.errors import TooLargeError
from service.runtime.settings import MIB
from service.tables.formats import json_scan
from service.tables.options import read_options
from service.tables.payload import Payload
from service.tables.text import BOM

# Room for the summary of the widest model, which is larger than other JSON bodies may be.
MAX_IMPORT_BYTES = 1024 * MIB


def import_model(payload: Payload, write: Write) -> Saved:
    options, body = read_options(ImportOptions, {}, payload.pairs), payload.body
    if body.size > MAX_IMPORT_BYTES:
        raise TooLargeError("body_too_large", f"An export may have {MAX_IMPORT_BYTES:,} bytes.")
    write.workspace.reserve(6 * body.size, "This import")
    data = body.read(0, body.size)
    # A real export is large only by its base64 text. Many small values take far more memory.
    write.workspace.reserve(120 * data.count(b",") + 200 * data.count(b"["), "This import")
    model = read_export(json_scan.loads(data.removeprefix(BOM)), write.workspace.settings)
    name = read_options(ImportOptions, {"name": options.name or model.description["name"]}).name
    return write.save(name, model, imported=True)
