"""The item cache: results for each item, stored in shards under a key that is a hash of the item's content.

A new kind of result needs a function from items to results, and an encoding if the results are not JSON:

    cache = ItemCache(work_dir / "shards" / f"loudness-{digest(VERSION)}", JsonEncoding(), shard_size)
    job = Job.for_each("Measuring loudness", cache, measure_loudness, kind="decode")
    with fill(job, catalogue.sources(), executor_config, attempt) as filled:
        loudness_by_key = filled.results()

`fill` finds the missing items, runs the function on the executor, writes shards, shows progress, records
failed items and replaces damaged shards.
"""
