"""BenchMARL's MAPPO and QMIX on a team. It needs the venv that `make test-libraries` builds.

.venv-libraries/bin/python examples/benchmarl_team.py
"""

from pathlib import Path

from benchmarl.algorithms import MappoConfig, QmixConfig
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.models.mlp import MlpConfig

from search_envs.adapters.benchmarl import SearchTask


def run(algorithm, task, iterations=20, num_envs=64, seed=0):
    """Return the finished experiment, whose curves are CSV files in runs/benchmarl."""
    frames = 64 * num_envs  # an episode of every world
    config = ExperimentConfig.get_from_yaml()
    config.loggers = ["csv"]  # by default, BenchMARL also sends its logs to Weights & Biases
    config.render = False
    config.save_folder = "runs/benchmarl"
    Path(config.save_folder).mkdir(parents=True, exist_ok=True)
    config.max_n_frames = iterations * frames
    config.evaluation_interval = 10 * frames
    config.lr, config.gamma = 1e-3, 0.95
    config.on_policy_n_envs_per_worker = config.off_policy_n_envs_per_worker = num_envs
    config.on_policy_collected_frames_per_batch = frames
    config.off_policy_collected_frames_per_batch = frames
    config.on_policy_n_minibatch_iters, config.on_policy_minibatch_size = 2, frames // 8
    config.off_policy_n_optimizer_steps, config.off_policy_memory_size = num_envs, 10 * frames

    model = MlpConfig.get_from_yaml()
    model.num_cells = [64, 64]
    experiment = Experiment(task, algorithm.get_from_yaml(), model, seed, config)
    experiment.run()
    return experiment


if __name__ == "__main__":
    for algorithm in MappoConfig, QmixConfig:
        experiment = run(algorithm, SearchTask("UncertainSearchTeam-v0"))
        print(f"{experiment.algorithm_name}: {experiment.mean_return:.2f} targets per episode")
