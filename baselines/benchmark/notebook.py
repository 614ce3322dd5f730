"""Comparisons and episodes that display themselves in a notebook."""

import io
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, override

from baselines.agents.custom_network import Networks
from baselines.benchmark import html_fragments, plots, report
from baselines.benchmark.replay import MAX_GIF_FRAMES, Replay, validate_policy_count
from baselines.benchmark.results import Result
from baselines.benchmark.tables import Table, print_table
from baselines.policies.assignment import PolicyAssignment
from search_envs.adapters.wrappers import Wrapper
from search_envs.config.checks import raise_invalid_value
from search_envs.render.gif import write_gif


@dataclass(frozen=True, repr=False)
class Summary:
    """The tables and the plot of `search-bench run`. Outside a notebook it prints as text.

    Attributes:
        results: The results.
        tables: Each as (title, header, rows of strings).
    """

    results: tuple[Result, ...]
    tables: list[Table]

    @override
    def __repr__(self) -> str:
        text = io.StringIO()
        for table in self.tables:
            print_table(*table, file=text)
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        plot = plots.encode_png(plots.create_progress_figure(self.results))
        image = html_fragments.format_image(plot, "image/png", "The return against time")
        tables = (html_fragments.format_table(*table) for table in self.tables)
        return html_fragments.join_fragments([*tables, image])


@dataclass(frozen=True)
class Animation:
    """An episode, which a notebook plays.

    Attributes:
        description: The env, the episode and the policies.
        gif: The content of a GIF file.
    """

    description: str
    gif: bytes = field(repr=False)

    def _repr_html_(self) -> str:
        return html_fragments.format_image(self.gif, "image/gif", self.description)


def summarize_results(results: Iterable[Result]) -> Summary:
    """Rank results in a table, with each one's paired difference from the best.

    Args:
        results: At least one result, from `evaluate` or `load_results`.

    Returns:
        The summary. In a notebook it also plots the return against time.

    Raises:
        ValueError: If `results` is empty, or they differ in their env or their episodes.
    """
    items = tuple(results) if isinstance(results, Iterable) else ()
    if not items or not all(isinstance(item, Result) for item in items):
        raise_invalid_value("results", "a list of at least one Result", results)
    benchmarks = sorted({(item.env_id, item.seed, len(item.returns)) for item in items})
    if len(benchmarks) > 1:
        raise ValueError(f"results must share one (env id, seed, episodes), not {benchmarks}")
    return Summary(items, report.build_tables(items))


def replay_episode(
    env_id: str,
    *policies: Any,
    episode: int = 0,
    seed: int = 0,
    agent: int = 0,
    fps: float = 8,
    wrappers: Sequence[Wrapper | str] = (),
    network: Networks = None,
    **settings: Any,
) -> Animation:
    """Play one benchmark episode under several policies side by side, as `search-bench watch` does.

    Args:
        env_id: A registered id, or "module:id".
        policies: From one to nine policies that `evaluate` accepts, except directories of seeds.
        episode: The episode's index.
        seed: The benchmark seed.
        agent: The index of the agent whose belief is drawn.
        fps: Frames per second, from 0.1 to 50. Steps are skipped evenly if there are more than 256.
        wrappers: As for `evaluate`.
        network: As for `evaluate`.
        settings: The env's settings, including `scenario`.

    Returns:
        The animation.

    Raises:
        ValueError: If an argument is invalid, or a policy does not fit the env.
    """
    validate_policy_count(len(policies))
    assignments = [
        PolicyAssignment.resolve(policy, env_id, None, settings, wrappers, network)
        for policy in policies
    ]
    titles = [assignment.name for assignment in assignments]
    if len(set(titles)) < len(titles):
        titles = [f"{number}: {title}" for number, title in enumerate(titles, 1)]
    replay = Replay(dict(zip(titles, assignments, strict=True)), episode, seed, agent)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "episode.gif")
        write_gif(path, replay.render_frames(MAX_GIF_FRAMES), fps)
        description = f"{env_id}, episode {episode} of seed {seed}: {', '.join(titles)}"
        return Animation(description, path.read_bytes())
