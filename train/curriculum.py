"""Curricula: stages of training, each with its variants of the env's settings.

A stage begins with the first rollout at or after its `start` step, and cuts no running episode
short. Its variants apply on top of `--set` and `--scenario`. A variant's own `scenario` replaces
`--scenario`, and may be in real units. Paths are relative to the curriculum file. Every stage is
validated before training begins, and the run directory holds each variant's settings in full.
"""

from pathlib import Path

from pydantic import Field, ValidationError

from baselines.agents.run_directory import Curriculum, Stage
from baselines.storage.json_files import Record, format_validation_error
from search_envs.config.scenario import list_shipped_scenarios, read_scenario


class _CurriculumFile(Record):
    stage: Curriculum = Field(min_length=1)


def read_curriculum(path: Path) -> Curriculum:
    """Read a curriculum file, without validating its settings.

    Args:
        path: A TOML file of `[[stage]]` tables.

    Returns:
        The stages. Paths of maps and scenarios are resolved against the file's directory.

    Raises:
        ValueError: If the file cannot be read or is not a curriculum.
    """
    try:
        stages = _CurriculumFile.model_validate(read_scenario(path)).stage
    except ValidationError as error:
        raise ValueError(f"{path} is not a curriculum: {format_validation_error(error)}") from None
    # `read_scenario` recognizes paths by suffix, and a scenario file can have any suffix.
    for variant in (variant for stage in stages for variant in stage.variants):
        scenario = variant.get("scenario")
        if isinstance(scenario, str) and scenario not in list_shipped_scenarios():
            variant["scenario"] = path.parent / scenario
    return stages


def find_stage(curriculum: Curriculum, steps: int) -> Stage:
    """Return the stage of the non-empty `curriculum` that applies after `steps` steps."""
    return next(stage for stage in reversed(curriculum) if stage.start <= steps)
