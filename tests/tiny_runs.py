"""Options of `search-train` for runs that take under a second."""

from pathlib import Path

from baselines.agents.run_directory import read_arrays

TINY = "--steps 512 --hyper num_envs=8 --hyper hidden=[8]"
TINY_PPO = f"{TINY} --hyper n_steps=8 --hyper batch_size=64 --hyper n_epochs=1"
SHORT = f"{TINY_PPO} --set horizon=8"
TINY_HYPERPARAMETERS = {"num_envs": 8, "hidden": [8], "n_steps": 8, "batch_size": 64, "n_epochs": 1}


def read_layer(run_directory, name="layers.0.weight"):
    return read_arrays(Path(run_directory) / "weights.npz")[name]
