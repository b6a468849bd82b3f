"""Adding rows to a model without its old rows: summarise the new ones, merge, and solve."""

from dataclasses import replace

import numpy as np

from fitline.options import AppendOptions
from service.design.columns.schema import Schema
from service.design.matrix import Terms
from service.design.planning import with_levels
from service.design.recentring import moved, recentred
from service.design.rows.labelled import LabelledRows
from service.design.rows.sample import appended_sample
from service.features.fit.saving import Saved, Write
from service.model.claims import claiming
from service.model.describing import build_model
from service.model.model import Model
from service.model.preparing import Prepared, naming_terms, read_upload
from service.runtime.notices import Notice, notice
from service.tables.payload import Payload
from service.tables.request import RowRequest, decode
from solvers.fitting import fit_summary
from solvers.linalg.arrays import Indices
from solvers.linalg.threads import blas_threads
from solvers.plan import plan
from solvers.rows.fading import Fading
from solvers.rows.source import Rows
from solvers.solution import Options
from solvers.summary.summarize import check_summary_range, summarize
from solvers.summary.summary import Summary

# What describes the first fit only.
_FIT_ONLY = {
    *("test_size", "split", "seed", "cv", "history"),
    *("learning_rate", "max_iterations", "tolerance"),
}
_NEEDS_OLD_ROWS = {"robust_errors": "HC3 errors", "test_size": "test metrics", "cv": "cv metrics"}
# Past this, errors that refinement would have removed can exceed 1e-9.
_UNREFINED_CONDITION = 1e6


def append(name: str, payload: Payload, write: Write) -> Saved:
    """Stores nothing if no row is usable, and then describes the version it found."""
    request = decode(payload, AppendOptions, write.workspace)
    new_rows = _NewRows(request, write)
    return write.append(name, request.options.from_version, new_rows.added_to, new_rows.why_not)


class _NewRows:
    prepared: Prepared

    def __init__(self, request: RowRequest[AppendOptions], write: Write) -> None:
        self._request, self._workspace, self._watch = request, write.workspace, write.watch
        self._schema: Schema | None = None

    def _read(self, parent: Model) -> None:
        schema, request = parent.parameters.encoding.reading, self._request
        if schema != self._schema:
            table = request.table([*schema.features, request.options.target or schema.target])
            rows = LabelledRows(
                table, schema, request.options, request.lists, self._workspace.settings
            )
            self.prepared = read_upload(rows, self._workspace, parent.statistics.sample is not None)
            self._schema = schema
        self._watch.lap("parse_ms")

    def why_not(self) -> list[Notice]:
        message = self.prepared.dataset.profile.dropped.nothing_left().detail
        return [*self.prepared.notices, notice("nothing_appended", message)]

    def added_to(self, parent: Model) -> Model | None:
        """None if no row is usable."""
        before = parent.stored_summary().rows
        self._read(parent)
        profile, parameters = self.prepared.dataset.profile, parent.parameters
        if not profile.rows:
            return None
        terms, rows = self.prepared.encode(with_levels(parameters.encoding, profile))
        options = Options(
            solver="closed_form",
            fit_intercept=terms.encoding.fit_intercept,
            ridge=parent.options["ridge"],
            fading=parent.fading,
        )
        size = plan(rows, options, sandwiches=parent.sandwiches, earlier=before).peak_bytes
        with claiming(self._workspace, terms.count, size), naming_terms(terms), blas_threads(1):
            terms, summary, squared = self._merge(parent, parent.summary(), terms, rows)
        options = replace(options, basis=terms.basis)
        solution = fit_summary(summary, options, f"Appended to {parent.description['model']}.")
        lost = [what for option, what in _NEEDS_OLD_ROWS.items() if parent.options.get(option)]
        if solution.system is not None and solution.system.condition > _UNREFINED_CONDITION:
            lost.append("refinement, which these ill-conditioned terms need for their last digits")
        message = f"Left out what needs the old rows: {', '.join(lost)}. Fit afresh to get it."
        sample = None
        if parent.statistics.sample is not None and profile.sample is not None:
            kept = parent.statistics.sample.chunk()
            sample = appended_sample(kept, before, profile.sample, profile.rows)
        model = build_model(
            solution,
            terms,
            requested="closed_form",
            options={key: value for key, value in parent.options.items() if key not in _FIT_ONLY},
            ranges=(
                np.minimum(parameters.low, profile.low),
                np.maximum(parameters.high, profile.high),
            ),
            dropped=parent.description["rows_dropped"] + profile.dropped.rows,
            notices=self.prepared.notices + ([notice("needs_old_rows", message)] if lost else []),
            sample=sample,
            squared=squared,
        )
        self._watch.lap("compute_ms")
        return model

    def _merge(
        self, parent: Model, old: Summary, terms: Terms, rows: Rows
    ) -> tuple[Terms, Summary, Summary | None]:
        """The terms in force afterwards, the merged summary and, under fading, its squared twin."""
        places = _places(Terms(parent.parameters.encoding), terms)
        fading, stored = parent.fading, parent.statistics.squared

        def aged(summary: Summary, by: Fading | None) -> Summary:
            summary = summary.widened(places, terms.count)
            return summary if by is None else summary.faded(by.share(rows.count))

        encoding = recentred(terms, _faded(rows, fading), aged(old, fading))
        final, final_rows = self.prepared.encode(encoding) if terms.powered else (terms, rows)

        def merged(summary: Summary, by: Fading | None) -> Summary:
            summary = moved(aged(summary, by), terms, final)
            summary = summary.merge(summarize(_faded(final_rows, by))[0])
            check_summary_range(final_rows, summary)
            return summary

        squared = merged(stored.summary(), fading.squared) if fading and stored else None
        return final, merged(old, fading), squared


def _faded(rows: Rows, fading: Fading | None) -> Rows:
    return rows if fading is None else fading.apply(rows)


def _places(old: Terms, new: Terms) -> Indices:
    """Where the old terms are among the new."""
    if old.count == new.count:
        return np.arange(old.count)
    position = {key: index for index, key in enumerate(new.factors())}
    return np.array([position[key] for key in old.factors()], np.intp)
