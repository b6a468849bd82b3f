"""Factorisations in panels, and collinear terms by the hundred."""

import sys
import traceback
from contextvars import copy_context

import numpy as np
import pytest
from pydantic_core import to_json
from scipy import linalg, sparse

import solvers
from service.model.stored import Sample, Statistics, StoredSummary
from solvers.fitting import fit_rows, fit_summary
from solvers.inference import estimates
from solvers.inference.intervals import Inference
from solvers.linalg import arrays, householder, spectrum, threads, triangular
from solvers.rows.source import ArrayRows
from solvers.summary.basis import PowerBasis, working_powers
from solvers.summary.summarize import summarize
from tests.oracles import assert_near, theta_of


def shortest(X, y, ridge=0.0):
    """θ and the rank, by the SVD."""
    U, values, Vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    rank = int((values > 1e-10 * values[0]).sum())
    slopes = (y @ U[:, :rank] * values[:rank] / (values[:rank] ** 2 + ridge)) @ Vt[:rank]
    return np.append(y.mean() - X.mean(axis=0) @ slopes, slopes), rank


def nested(rows, zips, states, seed=0):
    rng = np.random.default_rng(seed)
    codes = np.append(np.arange(zips), rng.integers(0, zips, rows - zips))
    X = np.c_[rng.normal(size=rows), np.eye(states)[codes % states, 1:], np.eye(zips)[codes, 1:]]
    return X, X[:, 0] + 10 * (codes % states) + rng.normal(size=rows)


@pytest.mark.parametrize("pivot_rows", [False, True])
@pytest.mark.parametrize("shape", [(300, 150), (150, 300), (129, 129)], ids=str)
def test_qr_in_panels_keeps_the_gram_matrix(shape, pivot_rows):
    rng = np.random.default_rng(0)
    parts = [np.triu(rng.normal(size=shape)), np.eye(shape[1])[::3], rng.normal(size=(2, shape[1]))]
    parts[0][:, 70] = parts[2][:, 70] = 0

    R = householder.stacked_triangle(parts, pivot_rows=pivot_rows)

    assert not np.tril(R, -1).any()
    assert_near(R.T @ R, sum(part.T @ part for part in parts), 1e-14)


@pytest.mark.parametrize("copies", [0, 1])
def test_a_gram_matrix_built_in_strips_gives_the_same_fit(copies, monkeypatch):
    monkeypatch.setattr(arrays, "_PRODUCT_WORK", 10**6)
    rng = np.random.default_rng(8)
    X, y = rng.normal(3, size=(900, 300)), rng.normal(size=900)
    X = np.c_[X, X[:, :copies]]

    solution = solvers.fit(X, y)

    assert solution.method == "cholesky"
    assert_near(theta_of(solution), shortest(X, y)[0], 1e-12)


@pytest.mark.parametrize("transposed", [False, True])
def test_solving_in_panels_agrees_with_lapack(transposed):
    rng = np.random.default_rng(1)
    R, right = np.linalg.qr(rng.normal(size=(900, 600)), mode="r"), rng.normal(size=(600, 520))

    found = triangular.solve(R, right, transposed=transposed)

    assert_near(found, linalg.solve_triangular(R, right, trans=int(transposed)), 1e-13)


@pytest.mark.parametrize("ridge", [0, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("states", [5, 150])
def test_nested_categories_get_the_shortest_answer_from_a_gram_matrix(states, form, ridge):
    X, y = nested(1500, 300, states)
    expected, rank = shortest(X, y, ridge)

    solution = solvers.fit(form(X), y, ridge=ridge)

    assert (solution.method, solution.rank) == ("cholesky", rank)
    assert not solution.system.dependence.involved[0]
    assert_near(theta_of(solution), expected, 1e-11)


@pytest.mark.parametrize("moves", [False, True], ids=["still nested", "one zip in two states"])
@pytest.mark.parametrize("added", [1, 700])
def test_merged_summaries_keep_or_lose_their_relations(added, moves):
    X, y = nested(1500, 300, 5)
    X[-1, 1] = 1 - X[-1, 1] if moves else X[-1, 1]
    expected, rank = shortest(X, y)
    old, new = (summarize(ArrayRows(X[s], y[s]))[0] for s in (np.s_[:-added], np.s_[-added:]))

    solution = fit_summary(old.merge(new), solvers.Options(), "")

    assert solution.rank == rank == 300 + moves
    assert_near(theta_of(solution), expected, 1e-10)
    assert not solution.relations.broken(X).any()


def test_a_column_that_is_only_nearly_a_copy_is_kept():
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(1000, 250)), rng.normal(size=1000)
    X[:, 9] = X[:, 3] + 1e-6 * X[:, 9]

    solution = solvers.fit(X, y)

    assert solution.rank == 250
    assert_near(theta_of(solution), shortest(X, y)[0], 1e-8)


@pytest.mark.parametrize(
    ("rows", "terms", "rank"), [(30, 900, 29), (260, 700, 259), (400, 500, 230)]
)
def test_more_terms_than_the_rows_can_tell_apart(rows, terms, rank):
    rng = np.random.default_rng(3)
    X = rng.integers(-9, 9, (rows, rank)) @ rng.integers(-9, 9, (rank, terms)) * 1.0
    y = rng.normal(size=rows)

    solution = solvers.fit(X, y)

    assert solution.rank == rank
    assert_near(theta_of(solution), shortest(X, y)[0], 1e-8)
    assert not solution.relations.broken(np.vstack([X, X[:2].mean(axis=0)])).any()
    assert solution.relations.broken(X[:5] + np.eye(5, terms)).all()


@pytest.mark.parametrize("rows", [40, 250])
def test_many_collinear_powers_are_shortest_in_the_callers_terms(rows):
    rng = np.random.default_rng(4)
    x, y = rng.normal(1, size=(rows, 150)), rng.normal(size=rows)
    basis = PowerBasis(tuple((2 * j, 1.0) for j in range(150)), 2, range(1))

    solution = solvers.fit(working_powers(x, np.ones(150), 2, True), y, basis=basis)

    assert_near(theta_of(solution), shortest(np.dstack([x, x**2]).reshape(rows, -1), y)[0], 1e-10)


def test_a_wide_models_errors_intervals_and_condition_number():
    rng = np.random.default_rng(5)
    X, y = rng.normal(size=(1200, 600)) + rng.normal(size=(1200, 1)), rng.normal(size=1200)
    design = np.c_[np.ones(1200), X]
    covariance = np.linalg.inv(design.T @ design)
    solution = solvers.fit(X, y)

    inference = Inference(solution.system, solution.squared_error)

    errors = estimates.std_errors(solution.system, inference) / inference.sigma
    assert_near(errors**2, covariance.diagonal(), 1e-11)
    widths = (
        inference.half_widths(X, 0.95, False) / inference.critical_value(0.95) / inference.sigma
    )
    assert_near(widths**2, np.vecdot(design @ covariance, design), 1e-11)
    expected = np.linalg.cond(np.corrcoef(X.T)) ** 0.5
    assert estimates.condition_number(solution.system) == pytest.approx(expected, rel=1e-3)


class LeftError(Exception):
    pass


def leaving_in(function_name):
    """A context whose caller leaves at the first checkpoint inside that function."""

    def check():
        if any(
            frame.f_code.co_name == function_name
            for frame, _ in traceback.walk_stack(sys._getframe())
        ):
            raise LeftError

    context = copy_context()
    context.run(threads.checkpoint.set, check)
    return context


@pytest.mark.parametrize(
    "stage",
    ["semidefinite_cholesky", "stacked_triangle", "greedy_columns", "left_singular", "errors"],
)
def test_each_long_stage_of_a_fit_can_be_stopped(stage, monkeypatch):
    monkeypatch.setattr(triangular, "_LONG_WORK", 10**6)
    monkeypatch.setattr(spectrum, "_IN_PROCESS_SIZE", 0 if stage == "left_singular" else 1000)
    rng = np.random.default_rng(6)
    X, y = rng.normal(size=(5000, 250)), rng.normal(size=5000)
    X[:, 1] = X[:, 0] + 1e-12 * X[:, 1]

    with pytest.raises(LeftError):
        leaving_in(stage).run(fit_rows, ArrayRows(X, y, cells=1), solvers.Options(tune_ridge=True))


def test_a_ridge_search_in_a_process_of_its_own_finds_the_same_value(monkeypatch):
    X, y = nested(400, 60, 5)
    expected = solvers.fit(X, y, tune_ridge=True).ridge
    monkeypatch.setattr(spectrum, "_IN_PROCESS_SIZE", 0)

    assert solvers.fit(X, y, tune_ridge=True).ridge == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("terms", [500, 501, 502])
def test_long_factors_are_stored_in_pieces_as_plain_json(terms):
    rng = np.random.default_rng(7)
    first, second = (
        StoredSummary.of(
            summarize(ArrayRows(rng.normal(size=(rows, terms)), rng.normal(size=rows)))[0]
        )
        for rows in (700, 300)
    )
    sample = Sample(values=np.zeros(1), levels={0: ['"factor":"']}, target=np.zeros(1))
    statistics = Statistics(squared_error=1, summary=first, robust=second, sample=sample)

    data = statistics.json_bytes()

    assert data == to_json(statistics) == to_json(Statistics.model_validate_json(data))
