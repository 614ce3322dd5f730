"""The torch modules: the twin of `baselines.agents.network`, and the critic."""

import dataclasses
import itertools
import math
from typing import Any, cast, override

import torch
from torch import Tensor, nn

from baselines.agents.network import Architecture

LstmState = tuple[Tensor, Tensor]


class Scorer(nn.Module):
    """Maps views to action scores.

    Args:
        architecture: The layers.
        output_gain: The gain of the last layer's orthogonal initialization.
        precision: The dtype in which the hidden layers compute. The parameters are float32.
        state_size: The number of state values that follow each view. They are ignored.
    """

    def __init__(
        self,
        architecture: Architecture,
        output_gain: float,
        precision: torch.dtype,
        state_size: int = 0,
    ) -> None:
        super().__init__()
        self.state_size = state_size
        self.architecture = architecture
        self.precision = precision
        pairs = list(itertools.pairwise(architecture.layer_widths))
        gains = [math.sqrt(2)] * len(architecture.hidden) + [output_gain]
        self.linears = [_make_linear(*pair, gain) for pair, gain in zip(pairs, gains, strict=True)]
        self.layers = nn.ModuleList(self.linears)
        if architecture.action_features:
            self.context = _make_linear(
                architecture.summary_size, architecture.hidden[0], 0.5, bias=False
            )
        width = architecture.hidden[-1]
        self.blocks = nn.ModuleList(
            nn.ModuleList([_make_linear(width, width, 1.0), _make_linear(width, width, 0.5, False)])
            for _ in range(architecture.blocks)
        )

    @override
    def forward(self, views: Tensor) -> Tensor:
        """Map `views`, (n, inputs), to float32 scores, (n, vehicle_count * action_count)."""
        activations, last = self.compute_trunk(views), self.linears[-1]
        # BLAS is slow to differentiate a matrix of one row.
        is_scalar = last.out_features == 1
        scores = activations @ last.weight[0] + last.bias if is_scalar else last(activations)
        return scores.reshape(len(views), -1)

    def compute_trunk(self, views: Tensor) -> Tensor:
        """Return the output layer's input: float32, a row per view and vehicle, or per action."""
        first, *middle, _ = self.linears
        views = (views[:, : -self.state_size] if self.state_size else views).to(self.precision)
        if self.architecture.action_features:
            per_action, summary = summarize_views(views, self.architecture)
            context = self._apply_layer(self.context, summary)[:, None]
            activations = (self._apply_layer(first, per_action) + context).flatten(0, 1)
        else:
            activations = self._apply_layer(first, views.reshape(-1, first.in_features))
        for layer in middle:
            activations = self._apply_layer(layer, activations.relu_())
        activations = activations.relu_()
        for inner, outer in cast(Any, self.blocks):
            branch = self._apply_layer(inner, activations).relu_()
            activations = torch.addmm(activations, branch, outer.weight.to(self.precision).T)
        # The output layer stays in float32: PPO's ratios and advantages are small differences.
        activations = activations.float()
        return torch.layer_norm(activations, activations.shape[1:]) if self.blocks else activations

    def _apply_layer(self, layer: nn.Linear, inputs: Tensor) -> Tensor:
        bias = None if layer.bias is None else layer.bias.to(self.precision)
        return nn.functional.linear(inputs, layer.weight.to(self.precision), bias)


class Critic(nn.Module):
    """Estimates the value of a view, averaged over the vehicles.

    Where actions have features, it reads the summary of the view instead.

    Args:
        actor: The actor's architecture, which determines the inputs.
        hidden: The widths of the hidden layers.
        precision: The dtype in which the hidden layers compute.
        state_size: The number of state values that follow each view. They are inputs too.
    """

    def __init__(
        self, actor: Architecture, hidden: tuple[int, ...], precision: torch.dtype, state_size: int
    ) -> None:
        super().__init__()
        self.actor = actor
        self.state_size = state_size
        inputs = actor.summary_size + actor.lstm + state_size
        self.scorer = Scorer(Architecture(inputs, hidden, 1), 1.0, precision)

    @override
    def forward(self, views: Tensor) -> Tensor:
        """Map `views`, (n, inputs), to float32 values, (n, 1)."""
        if self.actor.action_features:
            # The state counts among the features that belong to no single action.
            extended = dataclasses.replace(
                self.actor, features=self.actor.features + self.state_size
            )
            _, views = summarize_views(views.to(self.scorer.precision), extended)
        values: Tensor = self.scorer(views)
        return values.mean(dim=1, keepdim=True)


class ActorCritic(nn.Module):
    """A separate `actor` and `critic`, under the names of the SB3 `MlpExtractor` it replaces."""

    def __init__(self, actor: Scorer, critic: Critic) -> None:
        super().__init__()
        self.forward_actor = actor
        self.forward_critic = critic

    @override
    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores, (n, vehicle_count * action_count), and values, (n, 1), of `views`."""
        return self.forward_actor(views), self.forward_critic(views)


class SharedActorCritic(nn.Module):
    """As `ActorCritic`, but the value is one more output of the trunk of `actor`."""

    def __init__(self, actor: Scorer) -> None:
        super().__init__()
        self.forward_actor = actor
        self.value_layer = _make_linear(actor.architecture.hidden[-1], 1, 0.01)

    @override
    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores, (n, vehicle_count * action_count), and values, (n, 1), of `views`."""
        layers = self.forward_actor.linears[-1], self.value_layer
        outputs = nn.functional.linear(
            self.forward_actor.compute_trunk(views),
            torch.cat([layer.weight for layer in layers]),
            torch.cat([layer.bias for layer in layers]),
        )
        scores, values = torch.split(outputs, [outputs.shape[1] - 1, 1], dim=1)
        if len(outputs) > len(views):  # a row per vehicle or per action
            values = values.reshape(len(views), -1).mean(dim=1, keepdim=True)
        return scores.reshape(len(views), -1), values

    def forward_critic(self, views: Tensor) -> Tensor:
        """Return the values of `views`, float32 (n, 1)."""
        return self.forward(views)[1]


class TeamValue(nn.Module):
    """Gives each of a team's `team_size` consecutive agents the mean of their values.

    With a shared reward, an action is then credited at once for what it tells a teammate. See
    Sunehag et al., "Value-Decomposition Networks for Cooperative Multi-Agent Learning".
    """

    def __init__(self, team_size: int) -> None:
        super().__init__()
        self.team_size = team_size

    @override
    def forward(self, values: Tensor) -> Tensor:
        """Average `values`, of shape (teams × `team_size`, 1), within each team."""
        means = values.view(-1, self.team_size).mean(dim=1, keepdim=True)
        return means.repeat_interleave(self.team_size, dim=0)


def list_hidden_matrices(network: nn.Module) -> list[Tensor]:
    """Return the parameters of `network` with two or more axes, except its output layers'."""
    output_layers = [
        module.linears[-1] if isinstance(module, Scorer) else module.value_layer
        for module in network.modules()
        if isinstance(module, Scorer | SharedActorCritic)
    ]
    excluded = {id(layer.weight) for layer in output_layers}
    return [p for p in network.parameters() if p.ndim >= 2 and id(p) not in excluded]


class LstmEncoder(nn.Module):
    """Appends an LSTM's output to each view.

    Args:
        architecture: Gives the widths of the view, the encoder and the LSTM.
        precision: The dtype in which the layers compute.
    """

    def __init__(self, architecture: Architecture, precision: torch.dtype) -> None:
        super().__init__()
        self.precision = precision
        self.encoder = _make_linear(architecture.features, architecture.encoder_width, 1.0)
        self.lstm = nn.LSTM(architecture.encoder_width, architecture.lstm)

    @override
    def forward(self, views: Tensor, state: LstmState | None = None) -> tuple[Tensor, LstmState]:
        """Run the LSTM over sequences, none of which starts a new episode after its first step.

        Args:
            views: Shape (steps, n, features).
            state: The initial output and cell, each float32 of shape (1, n, lstm). By default 0.

        Returns:
            The extended views, shape (steps, n, features + lstm), and the final state.
        """
        with torch.autocast("cpu", enabled=self.precision == torch.bfloat16):
            lstm_outputs, (output, cell) = self.lstm(self.encoder(views).relu_(), state)
        return torch.cat([views.to(lstm_outputs), lstm_outputs], dim=-1), (
            output.float(),
            cell.float(),
        )


def summarize_views(views: Tensor, architecture: Architecture) -> tuple[Tensor, Tensor]:
    """Split views into per-action features and a summary that is independent of the action count.

    Args:
        views: Shape (n, action_count * action_features + features).
        architecture: Gives those sizes.

    Returns:
        Tensors of shapes (n, action_count, action_features) and (n, summary_size).
    """
    split = views.shape[1] - architecture.features
    per_action = views[:, :split].reshape(len(views), -1, architecture.action_features)
    return per_action, torch.cat(
        [per_action.mean(dim=1), per_action.amax(dim=1), views[:, split:]], dim=1
    )


def _make_linear(input_size: int, output_size: int, gain: float, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(input_size, output_size, bias)
    nn.init.orthogonal_(layer.weight, gain)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer
