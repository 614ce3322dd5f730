"""`baselines.Navigator`: runs a policy outside the simulator, on real poses and readings."""

import functools
from collections.abc import Mapping
from typing import Any, override

from baselines.agents.custom_network import Networks
from baselines.families.family import get_family
from baselines.families.navigator import BaseNavigator
from baselines.policies.actors import ActorBatch, make_actor
from baselines.policies.assignment import PolicyAssignment
from search_envs.config.checks import make_choice_validator
from search_envs.core.registration import ENVS

_DEFAULT_ENV_ID = "UncertainSearch-v0"
_NO_TARGETS = {"n_targets": 1, "truth": None}
_NO_REPORTS = {"report_chance": 0, "false_reports": 0}


class Navigator(BaseNavigator):
    """Call `next_move`, fly, report with `update`, and repeat.

    An instance also derives from the `navigator` class of its env's family, which may add members,
    such as `altitude` and `charge` on a mission.
    """

    def __new__(cls, policy: Any = None, env_id: str = _DEFAULT_ENV_ID, **_: Any) -> Navigator:
        if not _supports_navigator(env_id):
            make_choice_validator(*filter(_supports_navigator, ENVS))("env_id", env_id)
        bases: Any = (cls, get_family(env_id).navigator)
        return object.__new__(_derive_class(*bases))

    def __init__(
        self,
        policy: Any,
        env_id: str = _DEFAULT_ENV_ID,
        *,
        seed: int = 0,
        parameters: Mapping[str, Any] | None = None,
        counts: Any = None,
        network: Networks = None,
        **settings: Any,
    ) -> None:
        """Build the policy and its initial belief.

        Args:
            policy: As for `baselines.evaluate`, except a planner that sees the truth.
            env_id: A Gymnasium id of a family that has a navigator.
            seed: Fixes the policy's random draws.
            parameters: The planner's parameters.
            counts: The initial Beta counts a and b, shape (2, rows, columns). By default they come
                from `prior_map`.
            network: As for `baselines.evaluate`.
            settings: The env's settings. `starts` is required, with headings.

        Raises:
            ValueError: If an argument is invalid, or a setting concerns simulated targets.
        """
        # With `counts`, the report settings tell a planner how those counts arose.
        fixed_settings = _NO_TARGETS | (_NO_REPORTS if counts is None else {})
        if name := next((name for name in fixed_settings if name in settings), None):
            raise ValueError(f"{name} does nothing here: a Navigator simulates no targets")
        assignment = PolicyAssignment.resolve(
            policy, env_id, parameters, settings | fixed_settings, network=network
        )
        if any(planner.sees_truth for planner in assignment.planners):
            raise ValueError(
                f"{assignment.name} needs the true state, which a Navigator does not have"
            )
        driver = assignment.make_driver(1)
        self._env_id = env_id
        self._actor = make_actor(assignment.policies[0].policy, driver, 1)
        super().__init__(driver.task, self._query_policy, seed, counts)

    def _query_policy(self) -> Any:
        indices = self._task.all_rows
        return self._actor.act(ActorBatch(self._task.observe(indices), indices, indices))

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        """Recreate the derived class, which cannot be pickled by name."""
        public_class = vars(type(self)).get("_public_class", type(self))
        return public_class.__new__, (public_class, None, self._env_id), vars(self)


def _supports_navigator(env_id: str) -> bool:
    registration = ENVS.get(env_id) if isinstance(env_id, str) else None
    return bool(registration and registration.api == "gymnasium" and get_family(env_id).navigator)


@functools.cache
def _derive_class(public_class: type[Navigator], family_class: Any) -> type[Navigator]:
    """Return a subclass of both `public_class` and `family_class`."""
    if issubclass(public_class, family_class):
        return public_class
    bases = (public_class, family_class)
    return type(public_class.__name__, bases, {"_public_class": public_class})
