"""Media types of the formats that Fitline reads and writes."""

from pathlib import PurePath

JSON = "application/json"
PROBLEM = "application/problem+json"
NPY = "application/x-npy"
CSV = "text/csv"
TSV = "text/tab-separated-values"
NDJSON = "application/x-ndjson"
ARROW_STREAM = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
PARQUET = "application/vnd.apache.parquet"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
MULTIPART = "multipart/form-data"
SVG = "image/svg+xml"
TEXT = "text/plain"

BY_EXTENSION = {
    ".csv": CSV,
    ".txt": CSV,
    ".dat": CSV,
    ".data": CSV,
    ".tsv": TSV,
    ".tab": TSV,
    ".json": JSON,
    ".ndjson": NDJSON,
    ".jsonl": NDJSON,
    ".npy": NPY,
    ".arrows": ARROW_STREAM,
    ".arrow": ARROW_FILE,
    ".feather": ARROW_FILE,
    ".parquet": PARQUET,
    ".xlsx": XLSX,
}
_COMPRESSION = {".gz": "gzip", ".zst": "zstd"}


def of_file(name: str) -> tuple[str | None, str | None]:
    """The media type and content encoding that a name such as `sales.csv.gz` implies."""
    path = PurePath(name.lower())
    compression = _COMPRESSION.get(path.suffix)
    return BY_EXTENSION.get((path.with_suffix("") if compression else path).suffix), compression
