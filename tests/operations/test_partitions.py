"""Columns kept in folders' names, and table formats whose files must not be read as they lie."""

import numpy as np
import pandas as pd
import pytest

from tests.operations.helpers import assert_fits
from tests.operations.shards import assert_fits_partitions, write_partitions
from tests.servers import refusal, serving

ICEBERG_LOG = "metadata/00001-5f2f8a6e-3c1d-4b7a-9e55-0c1d9a7b3e2a.metadata.json"
ROWS = "x,y\n0,1\n1,3\n2,5\n"


@pytest.fixture(scope="module")
def rooted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lake") / "env=test"
    # On one core, CSV of plain numbers is read as a matrix, which has no room for the keys.
    yield from serving(folder, data_roots=folder, threads=1)


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def fit(server, source, **options):
    return server.http.post("/fit", json={"source": source, "target": "y"} | options)


@pytest.mark.parametrize("form", ["parquet", "csv"])
@pytest.mark.parametrize("pattern", ["", "/**", "/*/*/part-*", "/year=*/**/*.{form}"])
def test_keys_are_columns(rooted, name, form, pattern):
    table = write_partitions(rooted.folder / name, form)

    model = rooted.fit(source=name + pattern.format(form=form), target="y")

    assert_fits_partitions(model, table)


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_keys_take_options_as_the_columns_of_an_upload_do(rooted, name, form):
    table = write_partitions(rooted.folder / name, form)
    for options in (
        {"target": "y", "categorical": ["year"], "interactions": ["x:store"]},
        {"target": "y", "features": ["store"], "weight_column": "year"},
        {"target": "year", "features": ["store"]},
        {"target": "y", "exclude": ["store", "year"]},
    ):
        expected = rooted.send("/fit", table.to_csv(index=False), **options).json()

        model = rooted.fit(source=name, **options)

        assert (model["terms"], model["rows"]) == (expected["terms"], expected["rows"])
        assert model["coefficients"] == pytest.approx(expected["coefficients"], abs=1e-9)


def test_keys_above_the_glob_count_but_not_those_of_the_root(rooted, name):
    table = write_partitions(rooted.folder / name).query("year == 2025 and store == 'a'")

    for source in ("year=2025/store=a/*.parquet", "year=2025/store=a/part-0.parquet"):
        model = rooted.fit(source=f"{name}/{source}", target="y")
        assert model["features"] == ["x", "year", "store"]
    model = rooted.fit(source=f"{name}/year=2025/store=a", target="y", exclude=["year", "store"])
    assert_fits(model, table[["x", "y"]].to_numpy())


def test_a_files_own_column_wins_over_its_key(rooted, name):
    rows = np.array([[1.25, 3], [1.5, 5], [2.25, 4], [2.5, 9]])
    for whole, part in pd.DataFrame(rows, columns=["X", "y"]).groupby(rows[:, 0] // 1):
        write(rooted.folder / name, {f"x={whole:g}/p.csv": part.to_csv(index=False)})

    assert_fits(rooted.fit(source=name, target="y"), rows)


def test_links_underscores_and_files_outside_the_partitions(rooted, name):
    files = {"raw/p.csv": ROWS, "set/_k=b/p.csv": "x,y\n0,8\n1,10\n", "set/A.csv": ROWS}
    write(rooted.folder / name, files | {"set/old/p.csv": ROWS, "set/_temporary/p.csv": ROWS})
    (rooted.folder / name / "set/_k=a").symlink_to(rooted.folder / name / "raw")

    model = rooted.fit(source=f"{name}/set", target="y")

    assert (model["terms"], model["rows"], model["rows_dropped"]) == (["x", "_k[b]"], 5, 3)
    assert model["coefficients"] == pytest.approx([2, 7])


def test_a_file_name_is_no_key_and_an_error_names_its_partition(rooted, name):
    write(rooted.folder / name, {"k=1.csv": ROWS, "k=a/p.csv": ROWS, "k=b/p.csv": "x,y\n1,z\n"})

    assert rooted.fit(source=f"{name}/*.csv", target="y")["terms"] == ["x"]
    refusal(fit(rooted, f"{name}/*/p.csv"), 422, None, "k=b/p.csv", "Row 1")


def test_partitions_without_a_header_take_the_columns_option(rooted, name):
    write(rooted.folder / name, {"k=a/p.csv": "0,1\n1,3\n", "k=b/p.csv": "0,8\n1,10\n"})

    refusal(fit(rooted, name), 422, "no_header", "columns")
    model = rooted.fit(source=name, target="y", columns=["x", "y"])
    assert model["coefficients"] == pytest.approx([2, 7])


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Iceberg", ICEBERG_LOG),
        ("Iceberg", "metadata/v2.gz.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_a_table_with_old_files_is_refused_however_it_is_reached(rooted, name, kind, log):
    folder = rooted.folder / name
    write(folder, {f"t/{log}": "{}", "t/data/k=a/p.csv": ROWS, "copy/p.csv": ROWS})
    (folder / "link").symlink_to(folder / "t/data/k=a")

    for source in ("t", "t/**", "t/data", "t/data/k=a/p.csv", "*/data/*/*", "**/*.csv", "link"):
        refusal(fit(rooted, f"{name}/{source}"), 422, "unsupported_source", kind)
    assert rooted.fit(source=f"{name}/copy", target="y")["rows"] == 3


def test_a_root_inside_a_table_is_refused(launch, tmp_path):
    write(tmp_path / "t", {ICEBERG_LOG: "{}", "data/p.csv": ROWS})

    refusal(fit(launch(data_roots=tmp_path / "t/data"), "*.csv"), 422, None, "Iceberg")


def test_an_ordinary_metadata_folder_is_no_table(rooted, name):
    write(rooted.folder / name, {"metadata/p.metadata.json": "{}", "_metadata": "", "p.csv": ROWS})

    assert rooted.fit(source=name, target="y")["rows"] == 3


@pytest.mark.parametrize(
    "values",
    [
        ("1", "2", "a", "b", "c"),
        ("02100", "10001", "94110"),
        ("01", "02", "12"),
        ("APAC", "EU", "NA"),
        ("false", "true"),
        ("2026-01-01", "2026-01-02"),
        ("3G", "4G", "5G"),
    ],
)
def test_a_key_is_judged_on_all_its_files_as_a_csv_column_is(rooted, name, values):
    rows = {v: [f"{x},{2 * x + n * n + x % 2}" for x in range(6)] for n, v in enumerate(values)}
    write(rooted.folder / name, {f"k={v}/p.csv": "\n".join(["x,y", *rows[v]]) for v in values})
    whole = "\n".join(["x,y,k", *(f"{row},{v}" for v in values for row in rows[v])])

    expected, found = rooted.send("/fit", whole, target="y").json(), fit(rooted, name).json()

    for field in ("code", "terms", "rows"):
        assert found.get(field) == expected.get(field), (found, expected)
    assert found.get("coefficients", []) == pytest.approx(expected.get("coefficients", []))
