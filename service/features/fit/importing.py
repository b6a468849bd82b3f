"""Storing an exported model, or plain coefficients, as the next version of a name."""

from fitline.options import ImportOptions, PlainModel
from service.features.fit.saving import Saved, Write
from service.model.exchange import read_export
from service.model.kinds.imported import plain_model
from service.runtime.errors import TooLargeError
from service.runtime.settings import MIB
from service.tables.formats import json_scan
from service.tables.options import read_options
from service.tables.payload import Payload
from service.tables.text import BOM

# Room for the summary of the widest model, which is larger than other JSON bodies may be.
MAX_IMPORT_BYTES = 1024 * MIB
_PLAIN = {"features", "coefficients", "intercept"}
# Of an export, and of a fit reply, which is told that it is no export.
_OURS = {"format", "model"}


def import_model(payload: Payload, write: Write) -> Saved:
    options, body = read_options(ImportOptions, {}, payload.pairs), payload.body
    if body.size > MAX_IMPORT_BYTES:
        raise TooLargeError("body_too_large", f"An export may have {MAX_IMPORT_BYTES:,} bytes.")
    write.workspace.reserve(6 * body.size, "This import")
    data = body.read(0, body.size)
    # A real export is large only by its base64 text. Many small values take far more memory.
    write.workspace.reserve(120 * data.count(b",") + 200 * data.count(b"["), "This import")
    document, settings = json_scan.loads(data.removeprefix(BOM)), write.workspace.settings
    if isinstance(document, dict) and _PLAIN & document.keys() and not _OURS & document.keys():
        plain = read_options(PlainModel, document)
        return write.save(options.name or plain.name, plain_model(plain, settings), imported=True)
    model = read_export(document, settings)
    name = read_options(ImportOptions, {"name": options.name or model.description["name"]}).name
    return write.save(name, model, imported=True)
