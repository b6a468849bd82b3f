"""Reading the rows of an append as a fit of all the rows would have read them."""

from fitline.options import AppendOptions
from service.design.columns.categories import CAPITALS, na_among_codes
from service.design.columns.schema import MISSING_LEVEL, Schema
from service.design.formula import Formula
from service.design.rows.dataset import Dataset
from service.design.rows.upload import Upload
from service.runtime.errors import UnusableError
from service.runtime.workspace import Workspace
from service.tables.names import clean_name
from service.tables.request import RowRequest


def appended_schema(formula: Formula) -> Schema:
    """The model's own, except that NA is no gap where every level so far is a code of capitals."""
    schema = formula.reading
    if not (names := _open_to_na(formula)):
        return schema
    words = {name: [*schema.not_missing.get(name, ()), "NA"] for name in names}
    return schema.model_copy(update={"not_missing": schema.not_missing | words})


def appended_rows(
    request: RowRequest[AppendOptions], formula: Formula, workspace: Workspace, *, keep_sample: bool
) -> Dataset:
    schema, options = appended_schema(formula), request.options
    upload = Upload(request, [*schema.inputs, options.target or schema.target], workspace)
    rows = upload.read(schema, keep_sample=keep_sample, training=False)
    declared = "NA" in map(clean_name, options.not_missing or ())
    for name in () if declared else _open_to_na(formula):
        seen = rows.profile.levels.get(schema.features.index(name), set())
        # A format with a null of its own would have used that for a gap.
        if "NA" in seen and (upload.spreadsheet or not _are_codes(seen)):
            raise UnusableError("ambiguous_gap", na_among_codes([name], formula.levels[name][0]))
    return rows


def _open_to_na(formula: Formula) -> list[str]:
    settled = formula.reading.not_missing
    unsettled = (name for name in formula.levels if "NA" not in settled.get(name, ()))
    return [name for name in unsettled if _are_codes(formula.levels[name])]


def _are_codes(labels: list[str] | set[str]) -> bool:
    return all(CAPITALS.fullmatch(label) for label in labels if label != MISSING_LEVEL)
