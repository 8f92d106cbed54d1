import numpy as np
import pytest

from opencda_marl.learners.storage.replay import ReplayBuffer
from tests.opencda_marl.learners.toy_tasks import make_observations

CAPACITY = 100
NEXT_ROW_OFFSET = 5


@pytest.mark.parametrize("row_count", [37, 250], ids=["below_capacity", "above_capacity"])
def test_buffer_keeps_the_newest_transitions_paired_with_their_next_observations(row_count):
    rng = np.random.default_rng(0)
    buffer = ReplayBuffer(CAPACITY, "cpu")
    source_rows = np.arange(row_count - NEXT_ROW_OFFSET)
    for first_number in range(0, 8 * row_count, row_count):
        # The first state feature and the action both hold a serial number of the row.
        observations = make_observations(rng, row_count)
        observations.state[:, 0] = first_number + np.arange(row_count)
        buffer.add_transitions(
            observations,
            source_rows=source_rows,
            next_rows=source_rows + NEXT_ROW_OFFSET,
            actions=observations.state[source_rows, 0],
            returns=np.zeros((len(source_rows), 2, 1), dtype=np.float32),
            discounts=np.ones(len(source_rows)),
            priorities=np.ones(len(source_rows)),
        )

        batch = buffer.sample_batch(300)
        numbers = batch.views.state[:, 0]
        assert (batch.actions[:, 0] == numbers).all()
        assert (batch.next_views.state[:, 0] == numbers + NEXT_ROW_OFFSET).all()
        assert numbers.min() >= first_number + row_count - CAPACITY
    assert len(buffer.state_dict()["state"]) == CAPACITY
