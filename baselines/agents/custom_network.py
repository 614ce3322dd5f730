"""A user's SB3 features extractor in a trained agent. Only running one imports torch.

A run directory holds the class's name and its arrays. The name is never imported: it is compared
with the classes that the user names.

- The constructor receives the observation space, and then the hyperparameter `network_parameters`
  as keywords: `--hyper network_parameters.features_dim=128`.
- The input is one agent's observations after SB3's preprocessing: float32, with a uint8 image
  divided by 255. An image's axes are never transposed. A central controller's input covers all its
  vehicles.
- The output must have shape (batch, `features_dim`). This is checked before anything is written.
- PPO and A2C accept flat, image and `Dict` observations, including "full". DQN and RecurrentPPO do
  not accept a `Dict`. MAPPO and `symmetric` are not supported.
- Muon trains the weights of `Linear` and `Conv` layers. With `muon_rate=0`, Adam does.
- `weights.npz` holds the module's `state_dict` as plain arrays, under the prefix `extractor.`. The
  class may move to another module if it keeps its name.
- A trained network runs in evaluation mode, on one CPU thread per worker.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

from baselines.storage.wrapper_names import format_wrapper_name
from search_envs.config.checks import is_sequence, raise_invalid_value
from search_envs.utils.arrays import Array, Observation, map_batches
from search_envs.utils.imports import import_by_name

type Networks = str | type | Sequence[str | type] | None
"""The user's `network=`: a features extractor class, its "module:Class" name, or several."""


@dataclass(frozen=True)
class CustomNetworkSpec:
    """The stored description of a user's features extractor.

    Attributes:
        name: The class as "module:Class".
        parameters: The keyword arguments of its constructor, which follow the observation space.
        kind: Identifies this class in `agent.json`.
    """

    name: str = field(compare=False)  # the class may have moved to another module
    parameters: dict[str, Any] = field(default_factory=dict)
    kind: Literal["custom"] = "custom"

    def select_class(self, networks: Networks) -> type:
        """Return the class among `networks` that has `name`, or else its part after the module.

        Raises:
            ValueError: If there is none, or as `import_networks` does.
        """
        classes = {format_wrapper_name(item): item for item in import_networks(networks)}
        class_name = self.name.replace(":", ".").rpartition(".")[2]
        matches = [item for item in classes.values() if item.__name__ == class_name]
        if self.name in classes or len(matches) == 1:
            return classes.get(self.name) or matches[0]
        raise ValueError(
            f"this run was trained with the network {self.name!r}"
            + (f", not {' or '.join(classes)}" if classes else "")
            + ". A run directory imports nothing: if you trust that network, name it with "
            "--network or network="
        )


def import_networks(
    networks: Networks, import_name: Callable[[str], Any] = import_by_name
) -> list[type]:
    """Return the classes that the user named. Never call this with a name from a data file.

    Args:
        networks: Classes and names.
        import_name: Imports a name.

    Raises:
        ValueError: If an import fails, or an item of `networks` is no features extractor class.
    """
    items: Any = () if networks is None else networks if is_sequence(networks) else [networks]
    classes = []
    for item in items:
        from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

        value = import_name(item) if isinstance(item, str) and ":" in item else item
        if not (isinstance(value, type) and issubclass(value, BaseFeaturesExtractor)):
            expected = 'a subclass of SB3\'s BaseFeaturesExtractor, or its name "module:Class"'
            raise_invalid_value("network", expected, item)
        classes.append(value)
    return classes


def build_module(
    network_class: type, space: spaces.Space[Any], parameters: Mapping[str, Any]
) -> Any:
    """Construct a features extractor, and run it once, which also initializes lazy layers.

    Args:
        network_class: A subclass of `BaseFeaturesExtractor`.
        space: The observation space.
        parameters: More keyword arguments of the constructor.

    Returns:
        The torch module, in evaluation mode.

    Raises:
        ValueError: If the constructor or the forward pass fails, or the output's shape is not
            (batch, `features_dim`).
    """
    import torch
    from stable_baselines3.common.preprocessing import check_for_nested_spaces

    name = format_wrapper_name(network_class)
    try:
        check_for_nested_spaces(space)
        module = network_class(space, **parameters).eval()
        batch: Any = create_empty_array(space, 2, np.zeros)
        with torch.no_grad():
            shape = tuple(_run_module(module, space, batch).shape)
    except Exception as error:  # the user's code may raise anything
        raise ValueError(
            f"the network {name} fails on the observation space {space}: "
            f"{type(error).__name__}: {error}"
        ) from error
    if shape != (2, module.features_dim):
        raise ValueError(
            f"the network {name} returns shape {shape} for 2 observations; expected "
            f"(2, {module.features_dim}), as its features_dim declares"
        )
    return module


class CustomNetwork:
    """Runs a user's features extractor on NumPy observations, on one thread of the CPU.

    Args:
        spec: The stored description.
        networks: The classes that the user named.
        space: The observation space.
        weights: The module's `state_dict`.

    Attributes:
        feature_count: The module's `features_dim`.

    Raises:
        ValueError: If the user did not name the class, or it does not fit `space` and `weights`.
    """

    def __init__(
        self,
        spec: CustomNetworkSpec,
        networks: Networks,
        space: spaces.Space[Any],
        weights: Mapping[str, Array],
    ) -> None:
        network_class = spec.select_class(networks)
        import torch

        with torch.random.fork_rng(devices=[]):  # the caller may be training
            self._module = build_module(network_class, space, spec.parameters)
        try:
            self._module.load_state_dict({key: torch.tensor(item) for key, item in weights.items()})
        except RuntimeError as error:
            raise ValueError(
                f"the stored weights do not fit the network {format_wrapper_name(network_class)} "
                f"on the observation space {space}: {' '.join(str(error).split())}"
            ) from None
        self._space = space
        self.feature_count = self._module.features_dim

    def extract_features(self, views: Observation) -> Array:
        """Return float32 features (n, feature_count) of `views`, a batch of observations."""
        import torch

        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)  # rounding depends on it, and other workers use the other cores
        try:
            with torch.no_grad():
                return np.asarray(_run_module(self._module, self._space, views).numpy())
        finally:
            torch.set_num_threads(thread_count)


def _run_module(module: Any, space: spaces.Space[Any], batch: Observation) -> Any:
    """Return the output of `module` for the NumPy `batch`, after SB3's preprocessing."""
    import torch
    from stable_baselines3.common.preprocessing import preprocess_obs

    tensors = map_batches(torch.tensor, dict(batch) if isinstance(batch, Mapping) else batch)  # type: ignore[arg-type]
    return module(preprocess_obs(tensors, space))
