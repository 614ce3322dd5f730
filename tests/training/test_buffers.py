"""The rollout buffers, against SB3's."""

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.buffers import RecurrentRolloutBuffer
from sb3_contrib.common.recurrent.type_aliases import RNNStates

from train.buffers import SequenceBuffer


def test_sequence_minibatches_equal_sb3s():
    steps, world_count, rng = 9, 5, np.random.default_rng(0)
    shapes = spaces.Box(-9, 9, (3,)), spaces.Discrete(4), (steps, 1, world_count, 2)
    reference = RecurrentRolloutBuffer(steps, *shapes, "cpu", 0.9, 0.8, world_count)
    sequence_buffer = SequenceBuffer.from_buffer(reference)
    for _ in range(steps):
        state = tuple(torch.tensor(rng.random((2, 1, world_count, 2)), dtype=torch.float32))
        transition = (
            rng.random((world_count, 3)),
            rng.integers(4, size=(world_count, 1)),
            rng.random(world_count),
        )
        estimates = rng.random(world_count) < 0.2, *torch.tensor(rng.random((2, world_count)))
        for buffer in (reference, sequence_buffer):
            buffer.add(*transition, *estimates, lstm_states=RNNStates(state, state))
    batches = []
    for buffer in (reference, sequence_buffer):
        buffer.compute_returns_and_advantage(torch.ones(world_count), np.zeros(world_count))
        np.random.seed(1)  # noqa: NPY002  (SB3 shuffles with it)
        batches.append(list(buffer.get(16)))
    assert len(batches[0]) == 3
    for expected, actual in zip(*batches, strict=True):
        is_valid = expected.mask > 0
        assert torch.equal(actual.mask > 0, is_valid)
        torch.testing.assert_close(actual.lstm_states, expected.lstm_states)
        for name in set(expected._fields) - {"mask", "lstm_states"}:
            actual_values, expected_values = (
                getattr(actual, name)[is_valid],
                getattr(expected, name)[is_valid],
            )
            torch.testing.assert_close(actual_values, expected_values, check_dtype=False)
