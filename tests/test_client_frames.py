"""A frame's predictions come back in binary, unless there is a warning to spell out."""

import pandas as pd
import pytest

from fitline import Client


def test_a_frame_gets_its_predictions_and_the_words_of_any_warning(server):
    server.fit(X=[[1, 1], [2, 2], [4, 4]], y=[2, 4, 8], columns=["a", "b"], name="twins")

    with Client(server.url, trust_env=False) as client:
        usual = client.predict("twins", pd.DataFrame({"a": [3, 5], "b": [3, 5]}))
        unusual = client.predict("twins", pd.DataFrame({"a": [3, 5], "b": [3, 0]}))

    assert (usual.predictions.tolist(), usual.warnings) == (pytest.approx([6, 10]), [])
    assert unusual.predictions[0] == pytest.approx(6)
    assert unusual.warnings[0].message.startswith("1 row broke a pattern")
