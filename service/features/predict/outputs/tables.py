"""A prediction's outputs as npy, Arrow, Parquet or CSV, written to a spool batch by batch."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from fitline import media
from fitline.npy import npy_header
from service.model.prediction import PREDICTIONS, Output, Prediction
from service.runtime.errors import UnusableError, listing
from service.runtime.spool import Spool
from service.runtime.workspace import Workspace
from service.tables.writing import Named, with_common_types, write_batches


def cannot_keep(names: list[str]) -> UnusableError:
    return UnusableError(
        "unusable_value",
        f"This format cannot hold the values of {listing(names)}: they are nested, or would not "
        "stay exact. Send them as text, or accept another format.",
    )


def _flat_columns(prediction: Prediction, output: Output) -> Named:
    columns = [(name, column) for (group, name), column in output.items() if group == "kept"]
    columns.append(("prediction", output[PREDICTIONS]))
    columns += [(key[1], c) for key, c in output.items() if not key[0] and key != PREDICTIONS]
    if (baseline := prediction.baseline) is not None:
        columns.append(("baseline", np.full(len(output[PREDICTIONS]), baseline)))
    parts = [(f"contribution[{k[1]}]", c) for k, c in output.items() if k[0] == "contributions"]
    return columns + parts


def _with_distinct_names(columns: Named) -> Named:
    """Of two columns with one name, a reader would take the kept one, or refuse both."""
    counts = Counter(name for name, _ in columns)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise UnusableError(
            "conflicting_option",
            f"The reply has its own column {listing(repeated)}, and cannot hold two. "
            "Rename the kept column, or accept JSON.",
        )
    return columns


def write_npy(
    prediction: Prediction, outputs: Iterator[Output], workspace: Workspace
) -> tuple[bytes, Spool]:
    """The header, and the values that follow it."""
    spool, rows, shape = workspace.spool(), 0, ()
    for output in outputs:
        array = output[PREDICTIONS]
        if len(output) > 1:
            if any(group == "kept" for group, _ in output):
                raise UnusableError(
                    "conflicting_option", "npy cannot hold keep. Accept CSV or Arrow."
                )
            array = np.column_stack([column for _, column in _flat_columns(prediction, output)])
        spool.write(array.astype("<f8", copy=False).tobytes())
        rows, shape = rows + len(array), array.shape[1:]
    return npy_header((rows, *shape)), spool


def write_table(
    prediction: Prediction, outputs: Iterator[Output], media_type: str, workspace: Workspace
) -> Spool:
    import pyarrow as pa

    batches: Iterator[Named] = (_flat_columns(prediction, output) for output in outputs)
    if prediction.kept:
        batches = map(_with_distinct_names, batches)
    if prediction.kept and media_type != media.CSV:
        batches = with_common_types(batches, workspace)
    try:
        return write_batches(batches, media_type, workspace)
    except pa.ArrowException:
        raise cannot_keep(list(prediction.kept)) from None
