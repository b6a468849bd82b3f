"""`source` reads files under the data roots, on disk or in S3, and nothing else."""

import json

import pytest

from tests.operations.helpers import run_fitline
from tests.operations.shards import OPTIONS, assert_fits_table, write_shards
from tests.servers import Server, refusal


def fit_source(server, source):
    return server.http.post("/fit", json={"source": str(source)} | OPTIONS)


@pytest.fixture(scope="module")
def rooted(tmp_path_factory):
    """A server whose root has links that lead in, out and round, and the table in that root."""
    folder = tmp_path_factory.mktemp("sources")
    root = folder / "data"
    table = write_shards(root / "parquet")
    write_shards(root / "deep/er/csv", suffix=".csv")
    write_shards(root / "deep/_temporary", suffix=".csv")
    write_shards(folder / "data-private", suffix=".csv")
    (root / "links").mkdir()
    (root / "links/out").symlink_to(folder / "data-private")
    (root / "links/out.csv").symlink_to(folder / "data-private/part-000.csv")
    (root / "inside").symlink_to(root / "parquet")
    (root / "deep/loop").symlink_to(root / "deep")
    server = Server(folder, data_roots=root)
    try:
        yield server.start(), table
    finally:
        server.kill()


@pytest.mark.parametrize(
    "source",
    [
        "parquet",
        "{root}/parquet/*.parquet",
        "parquet/part-00[0-3].*",
        "deep/*/csv/*",
        "deep/**/*.csv",
        "deep/**",
        "deep/../inside/",
    ],
)
def test_a_folder_or_glob_gives_the_fit_of_all_its_rows(rooted, source):
    server, table = rooted

    model = server.fit(source=source.format(root=server.folder / "data"), **OPTIONS)

    assert_fits_table(model, table)


@pytest.mark.parametrize(
    "source",
    [
        "../data-private/part-000.csv",
        "../data-private/absent.csv",
        "{folder}/data-private/*.csv",
        "{folder}/data*/part-000.csv",
        "parquet/../../store.db",
        "par*/../../data-private/*.csv",
        "links/out.csv",
        "links/out",
        "links/*.csv",
        "links/*/part-000.csv",
        "links/*/absent.csv",
        "links/**/*.csv",
        "links/out/../data-private/part-000.csv",
        "parquet\0",
        "s3://bucket/data/part-000.csv",
    ],
)
def test_nothing_outside_the_roots_is_read_or_shown_to_exist(rooted, source):
    server, _ = rooted
    body = {"source": source.format(folder=server.folder)} | OPTIONS

    for path in ("/fit", "/jobs"):
        refusal(server.http.post(path, json=body), 403, "source_forbidden")


def test_source_is_off_by_default(server, tmp_path):
    write_shards(tmp_path)

    refusal(fit_source(server, tmp_path), 403, "source_forbidden", "FITLINE_DATA_ROOTS")


def test_one_file_and_sources_that_cannot_work(rooted):
    server, table = rooted
    assert_fits_table(server.fit(source="parquet/part-000.parquet", **OPTIONS), table[:500])
    for source in ("absent.csv", "parquet/*.csv", "x" * 4000):
        refusal(fit_source(server, source), 422, "source_not_found")
    mixed = server.folder / "data/mixed"
    write_shards(mixed, 2, suffix=".csv")
    (mixed / "part-001.csv").write_text("a,b,kind,w\n1,2,k1,1\n")
    refusal(fit_source(server, "mixed"), 422, None, "part-001.csv", "'y'")
    (mixed / "notes.pdf").touch()
    refusal(fit_source(server, "mixed"), 422, "unsupported_source", "notes.pdf")


def test_the_command_line_runs_a_source_as_a_job(rooted):
    server, table = rooted
    arguments = ["--source", "parquet", "--target", "y", "--weight-column", "w", "--job", "--json"]

    result = run_fitline("fit", *arguments, "--url", server.url)

    assert_fits_table(json.loads(result.stdout), table)
