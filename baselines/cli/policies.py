"""Parsing and evaluating `--policy` options. It imports Numba, so commands import it late."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from baselines.benchmark.evaluation import evaluate_assignment
from baselines.benchmark.results import Result
from baselines.cli import common
from baselines.policies import catalog
from baselines.policies.assignment import PolicyAssignment
from baselines.policies.spec import parse_policy
from baselines.storage.tuned_file import TunedFile


@dataclass(frozen=True)
class PolicyChoice:
    """One `--policy` option.

    Attributes:
        label: The option's text.
        policy: A planner's name, a run directory or "module:attribute".
        parameters: The parameters in the text.
        stored_parameters: Parameters from a file, which `parameters` override.
    """

    label: str
    policy: str
    parameters: dict[str, Any] = field(default_factory=dict)
    stored_parameters: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_text(cls, text: str) -> PolicyChoice:
        """Parse `text`, such as "robust(alpha=2)"; raise `ValueError` if it is malformed."""
        return cls(text, *parse_policy(text))

    def split_seeds(self, env_id: str) -> list[PolicyChoice]:
        """Return a choice per training seed if this is a directory of seeds, else `[self]`.

        `env_id` determines which policy names are built in.
        """
        directories = catalog.list_seed_directories(catalog.resolve_policy(self.policy, env_id))
        return [replace(self, label=name, policy=name) for name in map(str, directories)] or [self]

    def make_assignment(self, options: common.EnvOptions) -> PolicyAssignment:
        """Assign this policy to all agents of `options`; raise `ValueError` if it does not fit."""
        stored = self.stored_parameters
        if stored:
            policy = catalog.resolve_policy(self.policy, options.env_id)
            stored = catalog.drop_inactive_parameters(policy, options.resolve_settings(), stored)
        parameters = stored | self.parameters
        return PolicyAssignment.resolve(
            self.policy,
            options.env_id,
            parameters,
            options.overrides,
            options.wrappers,
            options.networks,
        )

    def evaluate(
        self,
        title: str,
        options: common.EnvOptions,
        episodes: int,
        seed: int,
        workers: int | None,
        ray: str | None,
    ) -> Result:
        """Evaluate the policy under a progress bar.

        Args:
            title: The label of the progress bar.
            options: The env.
            episodes: The number of episodes per training seed.
            seed: The benchmark seed.
            workers: As for `baselines.evaluate`.
            ray: As for `baselines.evaluate`.

        Returns:
            One result over all training seeds, named `label`.

        Raises:
            ValueError: If an argument is invalid or the policy does not fit the env.
        """
        runs, results = self.split_seeds(options.env_id), []
        with common.show_progress(title, episodes * len(runs)) as advance:
            for run in runs:
                assignment = run.make_assignment(options)
                result = evaluate_assignment(assignment, episodes, seed, workers, ray, advance)
                results.append(replace(result, policy=run.label))
        return Result.of_seeds(self.label, results)


def parse_policy_options(
    texts: list[str] | None, options: common.EnvOptions, tuned_path: Path | None
) -> list[PolicyChoice]:
    """Parse the `--policy` options.

    Args:
        texts: Their values. By default `bayes`, or `random` if the env has no `bayes`.
        options: The env.
        tuned_path: A file of tuned parameters, if any.

    Returns:
        A choice per text.

    Raises:
        ValueError: If a text is malformed or repeated, or the file is for another problem or has
            parameters for none of the policies.
    """
    if not texts:
        planners = catalog.list_planners(options.env_id, options.resolve_settings())
        texts = ["bayes" if "bayes" in planners else "random"]
    if repeated := [text for text in texts if texts.count(text) > 1]:
        raise ValueError(f"--policy {repeated[0]} is given twice")
    choices = [PolicyChoice.from_text(text) for text in texts]
    if tuned_path is None:
        return choices
    stored = read_tuned_file(tuned_path, options).parameters
    names = dict.fromkeys(choice.policy for choice in choices)
    missing = [name for name in names if name not in stored]
    if len(missing) == len(names):
        raise ValueError(
            f"{tuned_path} has no parameters for {' or '.join(missing)}. "
            f"It holds: {', '.join(stored) or 'none'}"
        )
    if missing:
        common.print_message(f"Not in {tuned_path}, so using the defaults: {', '.join(missing)}.")
    return [replace(choice, stored_parameters=stored.get(choice.policy, {})) for choice in choices]


def read_tuned_file(path: Path, options: common.EnvOptions) -> TunedFile:
    """Return the tuned file at `path`; raise `ValueError` unless it applies to `options`."""
    planners = catalog.list_planners(options.env_id)
    return TunedFile.read_compatible(path, options.env_id, options.resolve_settings(), planners)
