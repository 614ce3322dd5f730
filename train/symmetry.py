"""Weight tying that makes a network equivariant to left-right reflection, at almost no cost.

Reflecting the view reverses the order of each hidden layer's units. The weights are initialized
with this symmetry, and keep it because each gradient is averaged with its mirror image.

`symmetric` is available for every algorithm but DQN, on the "view" of the flying, mission and relay
ids and with a spatial memory. The flying presets set it where it is available, except on a user's
task, whose rules may be asymmetric.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from train.networks import ActorCritic, LstmEncoder, Scorer, SharedActorCritic

_GATE_COUNT = 4  # input, forget, candidate and output


class Mirror(NamedTuple):
    """A signed permutation: the mirror image of `activations` is `activations[order] * signs`.

    Attributes:
        order: int64, shape (width,).
        signs: 1 or -1, shape (width,).
    """

    order: Tensor
    signs: Tensor

    @classmethod
    def from_width(cls, width: int, block_count: int = 1) -> Mirror:
        """Return the mirror that reverses each of `block_count` blocks of `width` units."""
        order = torch.arange(block_count * width).view(block_count, width).flip(1).flatten()
        return cls(order, torch.ones(len(order)))

    def concatenate(self, other: Mirror) -> Mirror:
        """Return the mirror of this one's units followed by those of `other`."""
        order = torch.cat([self.order, len(self.order) + other.order])
        return Mirror(order, torch.cat([self.signs, other.signs]))


def make_symmetric(
    networks: ActorCritic | SharedActorCritic,
    lstm_encoder: LstmEncoder | None,
    mirror: tuple[Any, Any, Any],
) -> None:
    """Tie the weights of new networks, in place.

    Args:
        networks: The actor and the critic. A critic that reads the env's state stays untied.
        lstm_encoder: The recurrent layers, if any.
        mirror: The permutation and the signs that reflect a view, and each action's reflection.
    """
    order, signs, actions = mirror
    actor = networks.forward_actor
    architecture = actor.architecture
    view, memory = (
        Mirror(torch.tensor(order), torch.tensor(signs)),
        Mirror.from_width(architecture.lstm),
    )
    _tie_scorer(actor, view.concatenate(memory), list(actions))
    if isinstance(networks, SharedActorCritic):
        layer, trunk = networks.value_layer, Mirror.from_width(architecture.hidden[-1])
        _tie_layer(layer.weight, layer.bias, trunk, torch.tensor([0]))
    elif not networks.forward_critic.state_size:  # the state is not in the vehicle's frame
        _tie_scorer(networks.forward_critic.scorer, view.concatenate(memory), [0])
    if lstm_encoder:
        encoded, gates = (
            Mirror.from_width(architecture.encoder_width),
            Mirror.from_width(architecture.lstm, _GATE_COUNT),
        )
        encoder, lstm = lstm_encoder.encoder, lstm_encoder.lstm
        _tie_layer(encoder.weight, encoder.bias, view, encoded.order)
        _tie_layer(lstm.weight_ih_l0, lstm.bias_ih_l0, encoded, gates.order)
        _tie_layer(lstm.weight_hh_l0, lstm.bias_hh_l0, memory, gates.order)


def _tie_scorer(scorer: Scorer, inputs: Mirror, mirrored_outputs: list[int]) -> None:
    *hidden, last = scorer.linears
    for layer in hidden:
        outputs = Mirror.from_width(layer.out_features)
        _tie_layer(layer.weight, layer.bias, inputs, outputs.order)
        inputs = outputs
    for module in scorer.blocks.modules():
        if isinstance(module, torch.nn.Linear):
            _tie_layer(module.weight, module.bias, inputs, inputs.order)
    _tie_layer(last.weight, last.bias, inputs, torch.tensor(mirrored_outputs))


def _tie_layer(weights: Any, biases: Any, inputs: Mirror, outputs: Tensor) -> None:
    _tie_parameter(weights, outputs[:, None] * len(inputs.order) + inputs.order, inputs.signs)
    if biases is not None:
        _tie_parameter(biases, outputs, torch.ones(1))


def _tie_parameter(weights: Any, mirror_indices: Tensor, signs: Tensor) -> None:
    """Constrain each entry to equal its sign times the entry at its flat `mirror_indices`."""
    mirror_indices, signs = (
        mirror_indices.flatten().to(weights.device, torch.int32),
        signs.to(weights),
    )

    def add_mirrored(values: Tensor) -> Tensor:
        return values.addcmul(
            signs, values.flatten().index_select(0, mirror_indices).view_as(values)
        )

    weights.data = add_mirrored(weights.data) / math.sqrt(2)  # keeps their variance
    weights.register_hook(lambda gradient: add_mirrored(gradient).mul_(0.5))
