"""What the tests of the flying and the mission posteriors share."""

import baselines


def run_bayes(envs, step_count, options=None, **parameters):
    """Play `step_count` steps; return the planner, its state and the last observation."""
    planner = baselines.make("bayes", envs, **parameters)
    observation, _ = envs.reset(seed=4, options=options)
    action, state = planner.predict(observation)
    for _ in range(step_count):
        observation, *_ = envs.step(action)
        action, state = planner.predict(observation, state)
    return planner, state, observation


def get_true_counts(envs):
    """Return the number of targets in each cell, shape (worlds, rows, columns)."""
    rows, columns = envs.task.settings.shape
    return envs.state()[:, : rows * columns].reshape(-1, rows, columns)
