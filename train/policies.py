"""SB3 policy classes that use the modules of `train.networks`."""

import copy
import functools
from typing import Any, override

import torch
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import Tensor, nn

from train.networks import ActorCritic, LstmEncoder, LstmState, Scorer, SharedActorCritic, TeamValue

_MASKED_LOGIT = -1e8  # finite, so that its entropy term is 0 and not NaN


class MultiCategorical:
    """Independent categorical distributions, one per action component, with SB3's methods.

    The choices are the first axis internally, so that a softmax over only five still vectorizes.

    Args:
        scores: Logits, shape (n, sum(action_sizes)).
        action_sizes: The number of choices in each component.
        is_multi_discrete: Whether an action has a component axis.
    """

    def __init__(
        self, scores: Tensor, action_sizes: tuple[int, ...], is_multi_discrete: bool
    ) -> None:
        self.scores = scores.T.contiguous()
        self.is_multi_discrete = is_multi_discrete
        self.action_sizes = action_sizes

    def apply_masking(self, masks: Any) -> None:
        """Give probability 0 where `masks`, shaped as `scores`, is False. Call this first."""
        allowed = torch.as_tensor(masks, dtype=torch.bool, device=self.scores.device)
        self.scores = self.scores.where(allowed.T.contiguous(), _MASKED_LOGIT)

    @functools.cached_property
    def log_probs(self) -> list[Tensor]:
        """The log-probabilities of each component, shape (action_size, n)."""
        return [
            component.log_softmax(dim=0)
            for component in torch.split(self.scores, list(self.action_sizes))
        ]

    def get_actions(self, deterministic: bool = False) -> Tensor:
        """Return samples, or modes if `deterministic`: int64, shape (n,) or (n, components)."""
        choices = [
            component.argmax(dim=0) if deterministic else _sample_categorical(component)
            for component in self.log_probs
        ]
        return torch.stack(choices, dim=1) if self.is_multi_discrete else choices[0]

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the log-probability of each of the n `actions`, shape (n,)."""
        choices = actions.long().reshape(len(actions), -1).T
        pairs = zip(self.log_probs, choices, strict=True)
        return torch.cat([component.gather(0, index[None]) for component, index in pairs]).sum(
            dim=0
        )

    def entropy(self) -> Tensor:
        """Return the sum of the components' entropies, shape (n,)."""
        log_probs = torch.cat(self.log_probs)
        return -(log_probs.exp() * log_probs).sum(dim=0)


def _sample_categorical(log_probs: Tensor) -> Tensor:
    """Sample an index per column of `log_probs`, (choices, n), by inverse CDF."""
    cumulative = log_probs.exp().cumsum(dim=0)
    thresholds = (1 - torch.rand_like(cumulative[-1])) * cumulative[-1]
    return (cumulative < thresholds).sum(dim=0)


class _CustomNetworksMixin:
    """Installs custom networks and `MultiCategorical` in an SB3 actor-critic policy.

    Args:
        networks: The actor and the critic, with their output layers.
        action_sizes: The number of choices in each action component.
        team_size: The number of consecutive observations whose values are averaged.
    """

    features_extractor_class: Any
    action_net: Any
    value_net: Any

    def __init__(
        self,
        *spaces: Any,
        networks: ActorCritic | SharedActorCritic,
        action_sizes: tuple[int, ...],
        team_size: int,
        **options: Any,
    ) -> None:
        self._build_arguments = networks, action_sizes, team_size
        super().__init__(*spaces, **options)

    def _build(self: Any, lr_schedule: Schedule) -> None:
        self.mlp_extractor, self.action_sizes, team_size = self._build_arguments
        self.action_net = nn.Identity()
        self.value_net = TeamValue(team_size) if team_size > 1 else nn.Identity()
        self.optimizer = self.optimizer_class(
            self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs
        )

    def extract_features(self, obs: Any, features_extractor: Any = None) -> Any:
        """Without an extractor, return `obs` unchanged: SB3 would convert bfloat16 to float32."""
        if self.features_extractor_class is FlattenExtractor:
            return obs
        return super().extract_features(obs)  # type: ignore[misc]

    def _get_action_dist_from_latent(self: Any, latent_pi: Tensor) -> Any:
        return MultiCategorical(
            latent_pi, self.action_sizes, is_multi_discrete=bool(self.action_space.shape)
        )


class Policy(_CustomNetworksMixin, ActorCriticPolicy):
    """The policy of A2C."""


class MaskablePolicy(_CustomNetworksMixin, MaskableActorCriticPolicy):
    """The policy of PPO and MAPPO, with or without action masks."""


class RecurrentPolicy(_CustomNetworksMixin, RecurrentActorCriticPolicy):
    """The policy of RecurrentPPO. Actor and critic share `lstm_encoder`; the actor trains it."""

    def __init__(self, *spaces: Any, lstm_encoder: LstmEncoder, **options: Any) -> None:
        options |= {"shared_lstm": True, "enable_critic_lstm": False}
        super().__init__(*spaces, lstm_hidden_size=lstm_encoder.lstm.hidden_size, **options)
        self.lstm_encoder, self.lstm_actor = lstm_encoder, lstm_encoder.lstm
        learning_rate = self.optimizer.defaults["lr"]
        self.optimizer = self.optimizer_class(
            self.parameters(), learning_rate, **self.optimizer_kwargs
        )

    @override
    def _process_sequence(  # type: ignore[override]
        self, views: Tensor, state: LstmState, episode_starts: Tensor, _: nn.LSTM
    ) -> tuple[Tensor, LstmState]:
        """Run the LSTM in one call, since SB3 has already split sequences at episode starts."""
        sequence_count = state[0].shape[1]
        continues = 1 - episode_starts.reshape(sequence_count, -1)[:, :1]
        sequences = views.reshape(sequence_count, -1, views.shape[-1]).transpose(0, 1)
        features, state = self.lstm_encoder(sequences, (continues * state[0], continues * state[1]))
        return features.transpose(0, 1).flatten(0, 1), state


class QPolicy(DQNPolicy):
    """The policy of DQN, whose Q-network is `scorer`."""

    def __init__(self, *spaces: Any, scorer: Scorer, **options: Any) -> None:
        self._scorers = [scorer, copy.deepcopy(scorer)]
        super().__init__(*spaces, **options)

    @override
    def make_q_net(self) -> QNetwork:
        """Return the online network at the first call, and the target network at the second."""
        network = super().make_q_net()
        network.q_net = nn.Sequential(self._scorers.pop(0))
        return network
