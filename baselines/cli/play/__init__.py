"""`search-bench play`: a person flies the benchmark's episodes by keyboard."""

import contextlib
from typing import Annotated

import typer

from baselines.cli import common
from search_envs.core.registration import ENVS, EnvRegistration

_FRAMES_PER_SECOND = 40


def play_episodes(
    env: common.Env = common.DEFAULT_ENV,
    episode: Annotated[int, typer.Option(help="The index of the first benchmark episode.")] = 0,
    seed: Annotated[int, typer.Option(help="The benchmark's seed.")] = 0,
    assignments: common.Assignments = None,
    scenario: common.Scenario = None,
    policy: Annotated[
        str | None,
        typer.Option(
            "--policy", metavar="POLICY", help="The policy to compare with. By default bayes."
        ),
    ] = None,
) -> None:
    """Fly an episode by keyboard, with the targets hidden, then see what bayes found in it.

    It takes any single-agent flying or mission id. One key press is one step. The arrow keys or
    WASD fly north, west, south and east, and Space hovers. On a mission, E climbs and Q descends.
    After the episode, N starts the next one. Escape quits.
    """
    options = common.EnvOptions.from_arguments(env, assignments, scenario)
    _require_playable(options.env_id)

    from baselines.cli.play.session import PlaySession
    from baselines.cli.policies import parse_policy_options
    from search_envs.render.window import KeyboardWindow

    window = KeyboardWindow(_FRAMES_PER_SECOND, f"uncertain-search: {options.env_id}")
    with contextlib.closing(window):
        (choice,) = parse_policy_options([policy] if policy else None, options, None)
        PlaySession(window, options, choice, seed).run_episodes(episode)


def _is_playable(registration: EnvRegistration) -> bool:
    return registration.api == "gymnasium" and registration.family in (
        "flight",
        "mission",
        "memory",
    )


def _require_playable(env_id: str) -> None:
    if not _is_playable(ENVS[env_id]):
        cause = "has nothing to fly" if ENVS[env_id].api == "gymnasium" else "is a team of agents"
        playable_ids = [name for name, entry in ENVS.items() if _is_playable(entry)]
        raise ValueError(
            f"--env {env_id} {cause}; expected a single-agent flying or mission id: "
            f"{', '.join(playable_ids)}"
        )
