"""A form upload: the part `file` holds the rows, and the others are options."""

from dataclasses import dataclass, field

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from service.runtime.errors import MalformedError, TooLargeError, UnusableError
from service.runtime.settings import MIB
from service.runtime.spool import Spool
from service.runtime.workspace import Workspace

_MAX_PARTS, _MAX_OPTION_BYTES = 10_000, MIB


@dataclass
class Form:
    file: Spool
    file_name: str | None = None
    file_type: str = ""
    options: list[tuple[str, str]] = field(default_factory=list)


class _Parts:
    def __init__(self, form: Form) -> None:
        self.form, self.ended = form, False
        self._name: str | None = None
        self._headers, self._value = bytearray(), bytearray()
        self._option_bytes = 0

    def header(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]

    def header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def header_end(self) -> None:
        header, value = bytes(self._headers).lower(), bytes(self._value)
        self._headers, self._value = bytearray(), bytearray()
        if header == b"content-disposition":
            parameters = parse_options_header(value)[1]
            self._name = parameters.get(b"name", b"").decode()
            if self._name == "file" and self.form.file_name is not None:
                raise UnusableError("conflicting_rows", "Send one part named file, not two.")
            if self._name == "file":
                self.form.file_name = parameters.get(b"filename", b"").decode(errors="replace")
        elif header == b"content-type" and self._name == "file":
            self.form.file_type = value.decode("latin-1")

    def data(self, data: bytes, start: int, end: int) -> None:
        if self._name == "file":
            self.form.file.write(data[start:end])
            return
        self._option_bytes += end - start
        if self._option_bytes > _MAX_OPTION_BYTES:
            raise TooLargeError(
                "value_too_long", "A form's options may take 1 MiB. Put rows in the part file."
            )
        self._value += data[start:end]

    def part_end(self) -> None:
        if len(self.form.options) > _MAX_PARTS:
            raise TooLargeError("too_many_members", f"A form may have {_MAX_PARTS:,} parts.")
        if self._name != "file":
            self.form.options.append((self._name or "", self._value.decode()))
        self._name, self._value = None, bytearray()

    def end(self) -> None:
        self.ended = True


def read_form(body: Spool, boundary: str, workspace: Workspace) -> Form:
    parts = _Parts(Form(workspace.spool()))
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": parts.header,
                "on_header_value": parts.header_value,
                "on_header_end": parts.header_end,
                "on_part_data": parts.data,
                "on_part_end": parts.part_end,
                "on_end": parts.end,
            },
        )
        for piece in body.pieces():
            workspace.check()
            parser.write(piece)
    except ValueError:
        parts.ended = False
    if not parts.ended:
        raise MalformedError(
            "malformed_form", "The body is not multipart/form-data in UTF-8, or is truncated."
        )
    if parts.form.file_name is None:
        raise UnusableError(
            "no_rows", "The form has no part named file. Send one, as in curl -F file=@data.csv."
        )
    # Browsers send the fields that were left empty too.
    parts.form.options = [(name, value) for name, value in parts.form.options if value]
    return parts.form
