"""The file of planners' parameters that `search-bench tune` writes."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import Field

from baselines.families.family import get_family
from baselines.storage.json_files import Document, parse_file_settings
from search_envs.config.checks import format_unknown_name
from search_envs.config.settings import Settings
from search_envs.core.registration import ENVS


class TunedFile(Document):
    """Planners' parameters, and the problem that they were tuned for.

    Attributes:
        env_id: The id that they were tuned on.
        settings: Its settings, as `Settings.to_json` gives them.
        parameters: The values by planner name and then by parameter name.
        trials: By planner name, the seed and the episodes that chose the values, and their score.
    """

    FORMAT = "tuned parameters"

    env_id: str
    settings: dict[str, Any]
    parameters: dict[str, dict[str, Any]]
    trials: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @classmethod
    def read_compatible(
        cls, path: Path, env_id: str, settings: Settings, planners: Collection[str]
    ) -> TunedFile:
        """Read a file, and check that it was tuned for this problem.

        A team's file is also accepted for one vehicle, and one for training levels on test levels.

        Args:
            path: The JSON file.
            env_id: The id to play.
            settings: The settings to play.
            planners: The built-in planner names of `env_id`.

        Returns:
            The file's content.

        Raises:
            ValueError: If the file is invalid, holds a path in its settings, is for another family
                or other settings, or names an unknown planner.
        """
        file = cls.read(path)
        if file.env_id not in ENVS or ENVS[file.env_id].family != ENVS[env_id].family:
            raise ValueError(f"{path} was tuned for {file.env_id}, not for {env_id}")
        tuned_settings = parse_file_settings(path, file.env_id, file.settings)
        ignored_names = {"n_agents", *get_family(env_id).benchmark_settings}
        differences = [
            name for name in settings.list_differences(tuned_settings) if name not in ignored_names
        ]
        if settings.n_agents not in (1, tuned_settings.n_agents):
            differences.append("n_agents")
        if differences:
            raise ValueError(
                f"{path} was tuned for {file.env_id} with another {', '.join(differences)}: "
                "give the same settings, or tune again"
            )
        for name in file.parameters:
            if name not in planners and ":" not in name:
                raise ValueError(
                    f"{path}: {format_unknown_name(name, planners, 'planner', env_id)}"
                )
        return file
