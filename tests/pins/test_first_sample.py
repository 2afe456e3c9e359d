"""Every launch works out `first_sample` anew, so a new rule would shift a paused run's data."""

from fugaku_llm.train.run import prepare_run
from tests.shards.tiny import build_tiny
from tests.train.runs import Run


def test_a_continued_run_keeps_its_place_only_in_the_same_sequence_of_samples(workdir):
    model = {"init_from": str(Run.of(train={"steps": 3}).train().folder.path)}

    def first_sample(data=None, **train):
        run = Run.of(data, model=model, train=train)
        return prepare_run(run.task).first_sample

    assert first_sample() == first_sample(lr=1e-4, global_batch=4) == 3 * 8
    assert first_sample(seed=2) == first_sample(build_tiny(weights={"en": 0.9})) == 0
