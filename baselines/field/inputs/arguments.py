"""Reading and validating the arguments of `plan_search` and `score_routes`.

The options that the envs also have are validated by `search_envs.geo`.
"""

import logging
from datetime import UTC, datetime
from typing import Any

import numpy as np

from baselines.field.inputs.drift_state import decode_drift_state, make_drift_state
from baselines.field.inputs.drifting_prior import DriftingPrior, validate_start
from baselines.field.inputs.static_prior import StaticPrior
from baselines.field.records import Search
from baselines.field.scoring import Prior, Scorer
from search_envs.config import checks
from search_envs.config.checks import number
from search_envs.geo.clues import read_clues
from search_envs.geo.frame import Frame
from search_envs.geo.maps import read_prior, read_probabilities, require_within_reach
from search_envs.geo.particles import Particles
from search_envs.geo.shapes import read_area
from search_envs.grid_files.local_files import prefix_errors
from search_envs.utils.files import is_path

validate_drone_count = checks.whole(1, 32)

_LOGGER = logging.getLogger("search_envs")
_MAX_LENGTH_IN_SWEEPS = 50_000


def read_search(
    prior: Any,
    frame: Frame,
    *,
    reach: float,
    duration: float,
    start: datetime | None,
    sweep_width: float,
    pod: Any,
    area: Any,
    clues: Any,
    **georeference: Any,
) -> Search:
    """Read and validate the inputs that planning and scoring share.

    Args:
        prior: As for `plan_search`, as are `sweep_width`, `pod`, `area` and `clues`.
        frame: The local plane, centered on the launch.
        reach: The maximum distance of a footprint from the launch, in metres.
        duration: The length of the sortie in seconds.
        start: The time of the launch, if known.
        georeference: `crs`, `bounds` and `spread`, for `read_prior`.

    Returns:
        The search, without a flight model.

    Raises:
        ValueError: If a value or a file is invalid, or the prior is out of reach.
    """
    clues = read_clues(clues, frame)
    source = read_prior("prior", prior, frame, sweep_width, **georeference)
    distribution: Prior
    if isinstance(source, Particles) or source.drift_state:
        with prefix_errors(f"prior ({str(prior)!r})"):
            state = (
                make_drift_state(source)
                if isinstance(source, Particles)
                else decode_drift_state(source.drift_state, source.clues)
            )
        start = validate_start(state.particles, start, duration)
        if start.timestamp() < state.searched_until - 1:
            _LOGGER.warning(
                "the start time %s precedes the end of the sortie that the prior includes, %s. "
                "The POS holds only for a launch at that start time",
                *(
                    f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%MZ}"
                    for time in (start.timestamp(), state.searched_until)
                ),
            )
        middle_index = np.abs(state.particles.times - start.timestamp() - duration / 2).argmin()
        require_within_reach(reach, frame, state.particles.positions[:, middle_index])
        distribution = DriftingPrior(state, frame, sweep_width, clues, start, duration)
    else:
        require_within_reach(reach, frame, source)
        distribution = StaticPrior(source, frame, sweep_width, clues)
    pod = (
        read_probabilities("pod", pod, georeference["crs"])
        if is_path(pod)
        else number(0, 1, above=True)("pod", pod)
    )
    scorer = Scorer(distribution, pod, read_area("area", area, frame))
    return Search(scorer, start, clues)


def validate_time(name: str, value: Any) -> datetime | None:
    """Validate an optional time.

    Args:
        name: The option's name, for the error message.
        value: None, a `datetime` or an ISO 8601 string.

    Returns:
        A timezone-aware time, or None.

    Raises:
        ValueError: If `value` is not a time, or has no time zone.
    """
    if value is None:
        return None
    expected = 'a time with its zone, such as "2016-02-02T15:00Z" or "2016-02-02T16:00+01:00"'
    try:
        time = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    except TypeError, ValueError:
        checks.raise_invalid_value(name, expected, value)
    if time.tzinfo is None:
        checks.raise_invalid_value(name, expected, str(value))
    return time


def validate_total_length(length: float, sweep_width: float) -> None:
    """Raise `ValueError` if `length`, the metres of all routes, exceeds 50,000 × `sweep_width`."""
    if length > _MAX_LENGTH_IN_SWEEPS * sweep_width:
        raise ValueError(
            f"the routes total {length / 1000:,.0f} km, which with sweep_width={sweep_width:g} "
            f"exceeds the limit of {_MAX_LENGTH_IN_SWEEPS:,} sweep widths"
        )
