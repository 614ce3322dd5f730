"""The leaderboard's rows that are trained from scratch, and the command that trains each."""

import itertools
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from baselines.agents.run_directory import RunMetadata
from baselines.benchmark.leaderboard.variants import SHIFTED_VARIANTS
from baselines.policies.spec import parse_value

RUNS_DIRECTORY = Path("runs/leaderboard")


@dataclass(frozen=True)
class Learner:
    """A row that is trained from rewards alone.

    Attributes:
        env_id: The env of training and of evaluation.
        name: The row's name, which `--policy` selects.
        options: The options of `search-train`, except the env, the seeds and the output directory.
        seed_count: The number of training seeds.
        variants: The variants that it is evaluated under, each beside `random` and `bayes`. The
            first one ranks it.
    """

    env_id: str
    name: str
    options: str = ""
    seed_count: int = 3
    variants: tuple[str, ...] = ("",)

    def get_directory(self, runs_directory: Path = RUNS_DIRECTORY) -> Path:
        """Return the directory under `runs_directory` that holds this row's `seed-N` runs."""
        return runs_directory / self.env_id / "-".join(re.findall(r"\w+", self.name))

    def format_command(self, runs_directory: Path = RUNS_DIRECTORY) -> str:
        """Return the shell command that trains all seeds of this row under `runs_directory`."""
        directory, seed_options = self.get_directory(runs_directory), ["--seeds", self.seed_count]
        if self.seed_count == 1:  # a single seed would use all cores, which changes the rounding
            directory, seed_options = directory / "seed-0", ["--threads", 1]
        options = [*shlex.split(self.options), *seed_options, "--out", directory.as_posix()]
        return shlex.join(map(str, ["search-train", "--env", self.env_id, *options]))

    def is_matching_run(self, run: RunMetadata) -> bool:
        """Return whether `run` has this row's env, and any `--steps`, `--algo` and `--set`."""
        for option, value in itertools.pairwise(shlex.split(self.options)):
            name, _, text = value.partition("=")
            if option == "--steps" and run.planned_steps != int(value):
                return False
            if option == "--algo" and run.algorithm != value:
                return False
            if option == "--set" and run.settings.get(name) != parse_value(text):
                return False
        return run.env_id == self.env_id


_LONG = "--steps 30000000"
_SHORT = "--steps 6000000"
_TEST_SETS = ("", *SHIFTED_VARIANTS)

LEARNERS = (
    Learner("UncertainSearch-v0", "PPO"),
    Learner("UncertainSearch-v0", "RecurrentPPO", "--algo RecurrentPPO"),
    Learner("UncertainSearchTeam-v0", "IPPO", _SHORT),
    Learner("UncertainSearchTeam-v0", "MAPPO", f"--algo MAPPO {_SHORT}"),
    Learner("UncertainSearchCentral-v0", "PPO"),
    Learner("UncertainSearchTeamHard-v0", "IPPO", _LONG),
    *(
        Learner(
            "SearchMission-v0",
            f"PPO ({label})",
            f"--steps 10000000 --set levels={levels}",
            1,
            (*_TEST_SETS, f"levels={levels}"),
        )
        for label, levels in (("1 level", 1), ("16 levels", 16), ("endless levels", "train"))
    ),
    Learner("SearchMission-v0", "PPO", _LONG, 3, _TEST_SETS),
    Learner(
        "SearchMission-v0",
        "PPO (CNN)",
        "--steps 3000000 --set observation=map --set map_radius=7",
        1,
    ),
    Learner("SearchMissionTeam-v0", "IPPO", _LONG, 3, _TEST_SETS),
    Learner("UncertainSearchMemory-v0", "PPO", f"{_LONG} --config train/recipes/memoryless.toml"),
    Learner("UncertainSearchRelay-v0", "PPO", _LONG),
    Learner(
        "UncertainSearchRelay-v0",
        "PPO (packet_size=0)",
        "--steps 10000000 --set packet_size=0",
        1,
        ("packet_size=0",),
    ),
)


def list_learners(env_id: str) -> list[Learner]:
    """Return the rows of `env_id` in `LEARNERS`."""
    return [learner for learner in LEARNERS if learner.env_id == env_id]
