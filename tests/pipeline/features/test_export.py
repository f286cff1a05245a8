import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from pipeline.features.export import export_store
from pipeline.features.store import Store, write_store


@pytest.mark.parametrize(("shape", "dtype"), [((3, 4), np.float32), ((3, 2, 4), np.float16)])
def test_parquet_has_a_row_an_item_and_no_padding(shape, dtype, tmp_path):
    ids, rng = [f"=clip {n}/é" for n in range(70)], np.random.default_rng(0)
    masks = [np.arange(3) <= n % 3 for n in range(70)]
    times = [np.where(mask, np.arange(3), np.nan).astype(np.float32)[:, None] for mask in masks]
    rows = [
        {"features": rng.normal(size=shape).astype(dtype), "mask": mask, "times": row_times}
        for mask, row_times in zip(masks, times, strict=True)
    ]
    write_store(tmp_path / "store", ids, rows[0], {"backbone": "z"}, 16, rows)
    export_store(Store(tmp_path / "store"), tmp_path / "new/x.parquet")

    table = pq.read_table(tmp_path / "new/x.parquet")
    assert json.loads(table.schema.metadata[b"reelcap"])["backbone"] == "z"
    assert table.to_pylist() == [
        {"id": key, **{name: row[name][row["mask"]].tolist() for name in ("features", "times")}}
        for key, row in zip(ids, rows, strict=True)
    ]
