"""The values of a key column are claimed as they are read."""

import numpy as np
import pyarrow as pa

from fitline import media
from tests.operations.test_memory import written
from tests.servers import expect, refusal


def test_keys_beyond_the_budget_are_refused_while_they_are_read(launch):
    rows = np.arange(100_000)
    keys = pa.array([f"{row:0>400}k" for row in rows])
    body = written({"key": keys, "x": rows % 7, "y": rows % 5}, media.PARQUET)

    reply = launch(memory_bytes="110MiB", threads=2).send(
        "/fit", body, media.PARQUET, target="y", cluster="key"
    )

    refusal(reply, 413, "memory_limit", "key columns")


def test_a_grouped_fit_claims_its_keys_once(launch):
    rows = np.arange(100_000)
    keys = pa.array([f"{row:0>36}k" for row in rows])
    body = written({"key": keys, "x": rows % 7, "y": rows % 5}, media.PARQUET)

    # It claims 163 MiB, of which the keys take 26.
    reply = launch(memory_bytes="175MiB", threads=2).send(
        "/fit", body, media.PARQUET, target="y", group_by="key"
    )

    assert expect(reply, 201)["groups"] == len(rows)
