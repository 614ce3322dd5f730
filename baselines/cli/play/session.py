"""The event loop of `search-bench play`: the user's flight, then a policy's in the same world."""

import math
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np

from baselines.benchmark.result_record import format_label
from baselines.cli import common
from baselines.cli.play import screen
from baselines.cli.play.episode import KeyboardEpisode
from baselines.cli.policies import PolicyChoice
from baselines.families.family import get_family
from baselines.rollout import MAX_EPISODES, Rollout
from search_envs.render import style
from search_envs.render.frame import draw
from search_envs.render.window import KeyboardWindow, pygame

_IDLE_TIMEOUT_MS = 100
_STEP_POLL_SECONDS = 0.05
_MAX_ANIMATION_FRAMES = 128
_NEXT_EPISODE_KEY = pygame.K_n


class Outcome(NamedTuple):
    """The result of a flight so far.

    Attributes:
        find_count: The number of targets found.
        target_count: The episode's number of targets.
        step_count: The number of steps taken.
        penalty: What the benchmark subtracts for a lost or stranded UAV, or 0.
    """

    find_count: int
    target_count: int
    step_count: int
    penalty: float

    @classmethod
    def from_rollout(cls, rollout: Rollout) -> Outcome:
        """Return the outcome so far of the only world of `rollout`."""
        metrics = {name: values.item() for name, values in rollout.metrics().items()}
        task, step_count = rollout.task, rollout.lengths.item()
        family, stranded_count = get_family(task.env_id), np.zeros(1)
        if update_stranded := family.step_metrics.get("stranded"):
            update_stranded(task, step_count, stranded_count)
        loss_count = metrics.get("lost", 0) + stranded_count.item()
        penalty = family.get_loss_penalty(task.settings) * loss_count
        return cls(metrics["found"], metrics["targets"], step_count, penalty)

    @property
    def score(self) -> float:
        """The finds less the penalty."""
        return self.find_count - self.penalty

    def format_sentence(self, subject: str) -> str:
        """Return the outcome as a sentence that begins with `subject`."""
        steps = "1 step" if self.step_count == 1 else f"{self.step_count} steps"
        loss = f", and lost the UAV, which costs {self.penalty:g}" if self.penalty else ""
        return f"{subject} found {self.find_count} of {self.target_count} targets in {steps}{loss}."


class PlaySession:
    """Consecutive benchmark episodes, each flown by the user and then by a policy.

    Args:
        window: Shows the flights and reads the keys.
        options: A single-agent flying or mission env.
        opponent: The policy to compare with.
        seed: The benchmark's seed.

    Raises:
        ValueError: If the settings are invalid, or `opponent` does not fit them.
    """

    def __init__(
        self, window: KeyboardWindow, options: common.EnvOptions, opponent: PolicyChoice, seed: int
    ) -> None:
        self._window, self._options, self._seed = window, options, seed
        self._assignment = opponent.make_assignment(options)
        sees_truth = any(planner.sees_truth for planner in self._assignment.planners)
        self._opponent_name = format_label(opponent.label, sees_truth, self._assignment.unfinished)
        self._scores: list[tuple[float, float]] = []

    def run_episodes(self, episode: int) -> None:
        """Play from the index `episode` until the window is closed, and print each result."""
        while not self._window.closed:
            flight = KeyboardEpisode(self._options, episode, self._seed)
            title = f"Episode {episode}"
            level = flight.rollout.metrics().get("level")
            if level is not None and level.item() >= 0:  # A user's own area has no level.
                title += f", level {level.item()}"
            self._run_keyboard_flight(flight, title)
            if flight.rollout.lengths.item():
                common.print_message(f"{title} ({self._options.env_id}, seed {self._seed})")
                self._compare_flights(flight.rollout, episode)
            episode = (episode + 1) % MAX_EPISODES

    def _run_keyboard_flight(self, flight: KeyboardEpisode, title: str) -> None:
        """Apply key presses until the episode ends or the window is closed."""
        while not (flight.task.done.item() or self._window.closed):
            self._window.show(screen.draw_flight_screen(flight, title))
            if (key := self._wait_for_key()) is not None:
                flight.handle_key(key)

    def _wait_for_key(self) -> int | None:
        """Return the next key's code, or None once the window is closed."""
        while not self._window.closed:
            if (key := self._window.read_key(_IDLE_TIMEOUT_MS)) is not None:
                return key
        return None

    def _compare_flights(self, played: Rollout, episode: int) -> None:
        """Reveal the targets, animate the policy's flight, and wait for N or Escape.

        The result is printed even if the window is closed first.
        """
        window, name = self._window, self._opponent_name
        outcome, is_complete = Outcome.from_rollout(played), played.task.done.item()
        common.print_message(outcome.format_sentence("You" if is_complete else "You quit, having"))
        rollout = Rollout(self._assignment, range(episode, episode + 1), self._seed)
        played_frame = draw(played.task.scene(0), "You")

        def draw_result(message: str) -> None:
            if not window.closed:
                frames = [played_frame, draw(rollout.task.scene(0), name)]
                gauges = [
                    _make_find_gauge("you", outcome),
                    _make_find_gauge(name, Outcome.from_rollout(rollout)),
                ]
                window.show(screen.draw_result_screen(frames, gauges, message))

        is_skipped, stride = False, math.ceil(rollout.task.max_steps / _MAX_ANIMATION_FRAMES)
        # A first step may compile for many seconds, during which the window must handle its events.
        with ThreadPoolExecutor(1) as executor:
            while not rollout.task.done.item():
                step = rollout.lengths.item()
                if step % stride == 0 and not is_skipped:
                    activity = "flying" if step else "preparing to fly"
                    draw_result(f"The yellow dots are the targets. {name} is {activity}...")
                future, is_pending = executor.submit(rollout.step), True
                while is_pending:
                    is_pending = bool(wait([future], _STEP_POLL_SECONDS).not_done)
                    is_skipped = is_skipped or window.read_key(1) == _NEXT_EPISODE_KEY
                future.result()

        opponent_outcome = Outcome.from_rollout(rollout)
        common.print_message(opponent_outcome.format_sentence(name))
        if is_complete:
            verdict = self._record_result(outcome.score, opponent_outcome.score)
            common.print_message(verdict)
            draw_result(verdict)
        while not (is_skipped or window.closed):
            is_skipped = self._wait_for_key() == _NEXT_EPISODE_KEY

    def _record_result(self, score: float, opponent_score: float) -> str:
        """Add an episode to the session's totals, and return a verdict on it."""
        name, margin = self._opponent_name, score - opponent_score
        verdict = f"You and {name} tied."
        if margin:
            verdict = (
                f"You beat {name} by {margin:g}!" if margin > 0 else f"{name} won by {-margin:g}."
            )
        self._scores.append((score, opponent_score))
        if (count := len(self._scores)) > 1:
            total, opponent_total = map(sum, zip(*self._scores, strict=True))
            verdict += f" Total of {count} episodes: you {total:g}, {name} {opponent_total:g}."
        return verdict


def _make_find_gauge(name: str, outcome: Outcome) -> screen.Gauge:
    value = f"{outcome.find_count} of {outcome.target_count}"
    fraction = outcome.find_count / max(outcome.target_count, 1)
    return screen.Gauge(f"{name} found", value, fraction, style.FIND)
