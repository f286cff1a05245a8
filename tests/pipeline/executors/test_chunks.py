"""The rules for lost workers, on an executor that loses them on demand."""

import random
from collections import Counter
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.executors.base import Call, Executor, Lost
from pipeline.executors.chunks import ShardedJob, run_job
from pipeline.runtime.errors import PipelineError


class Sums(ShardedJob):
    """Saves whole shards only, as extraction does."""

    title, shard_size = "Adding", 4

    def __init__(self, limit=0):
        self.prepare_limit = limit
        self.saved, self.crashed, self.prepared, self.most_prepared = Counter(), [], set(), 0

    def missing(self, keys):
        return [key for key in keys if key not in self.saved]

    def call(self, keys, prepared):
        return Call("extract", partial(list, keys))

    def prepare(self, keys):
        return Call("decode", partial(list, keys))

    def record_crash(self, key, cause):
        self.crashed.append(key)


class LossyExecutor(Executor):
    has_decode_workers = True

    def __init__(self, job, poison=(), is_preempted=lambda: False, always_dies=False):
        super().__init__()
        self.job, self.poison, self.is_preempted, self.always_dies = job, poison, is_preempted, always_dies

    def width(self, kind):
        return 3

    def results(self):
        while queue := self.queues["decode"] or self.queues["extract"]:
            call = queue.popleft()
            yield call, self.run(call.kind, *call.run.args)

    def run(self, kind, keys):
        job = self.job
        if self.always_dies:
            return Lost("out of memory")
        if kind == "decode":
            job.prepared.update(keys)
            job.most_prepared = max(job.most_prepared, len(job.prepared))
            return {}
        for shard in (keys[start : start + 4] for start in range(0, len(keys), 4)):
            if self.is_preempted():
                return Lost("pre-empted", is_external=True)
            if set(shard) & set(self.poison):
                return Lost("killed")
            job.saved.update(shard)
            job.prepared.difference_update(shard)
        return None


@given(st.integers(1, 300), st.sets(st.integers(0, 299), max_size=4), st.integers(0, 99))
def test_only_the_items_that_crash_workers_fail_and_all_others_are_done_once(count, poison, seed):
    job, rng = Sums(), random.Random(seed)
    run_job(job, range(count), LossyExecutor(job, poison, lambda: rng.random() < 0.03))
    assert sorted(job.crashed) == sorted(poison & set(range(count)))
    assert job.saved == dict.fromkeys(set(range(count)) - poison, 1)


@pytest.mark.parametrize("failure", [{"always_dies": True}, {"is_preempted": lambda: True}])
def test_no_item_fails_where_workers_die_whatever_they_are_given(failure):
    job = Sums()
    with pytest.raises(PipelineError, match="Adding keeps losing its worker"):
        run_job(job, range(100), LossyExecutor(job, **failure))
    assert job.crashed == []


@pytest.mark.parametrize(("limit", "most"), [(3, 0), (9, 8), (50, 48)])
def test_prepared_items_stay_within_their_limit(limit, most):
    job = Sums(limit)
    run_job(job, range(1000), LossyExecutor(job))
    assert (job.most_prepared, len(job.saved)) == (most, 1000)


def test_one_call_is_retried_for_as_long_as_it_saves_something():
    class FlakyExecutor(Executor):
        attempts = 0

        def results(self):
            self.attempts += 1
            yield self.queues["train"].popleft(), "done" if self.attempts == 10 else Lost("wall time")

    executor, call = FlakyExecutor(), Call("train", list)
    assert executor.finish(call, "Train", saved=lambda: executor.attempts) == "done"
    with pytest.raises(PipelineError, match="Train keeps losing its worker .* wall time"):
        FlakyExecutor().finish(call, "Train")
