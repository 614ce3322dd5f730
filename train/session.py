"""Training one run in this process, from its checkpoint if it has one.

A checkpoint is written every 20 seconds, on Ctrl-C, on SIGTERM and at the end. Workers save and
stop even if their parent is killed, and a seed that fails does not stop the other workers.

With `eval_interval`, the agent is evaluated after the first update past each multiple of the
interval, at the end, and before fine-tuning. It acts as in `search-bench`, and the trained weights
do not change. Every evaluation plays the same episodes of benchmark seed 4294967295, which are
neither training episodes nor reported ones. It uses the run's own settings, so a mission's test
levels stay unseen. With variants, the episodes are split among those of the last stage.

The run directory holds the latest weights, and `best/` those with the highest evaluation return,
across resumes. The learning rate decays to 0, so late evaluations differ mostly by chance. Use
`best/` for a run that got worse, and measure it again: its return is a maximum over noisy means,
and so is biased upward.

TensorBoard's `rollout/` tags average the return and each task metric over the training episodes
since the previous point. The `eval/` tags do so for each evaluation, with the env's own rewards and
a team's total.
"""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure

from baselines.agents.run_directory import (
    CURVE_FILE,
    METADATA_FILE,
    WEIGHTS_FILE,
    CurvePoint,
    LearningCurve,
    RunMetadata,
    read_weights,
    write_arrays,
)
from baselines.storage.output_paths import lock_path
from search_envs.adapters.wrapper_statistics import get_wrapper_statistics, set_wrapper_statistics
from train import checkpoint, models
from train.callbacks import MetricsCollector, make_callbacks
from train.envs import CurriculumCallback, make_env
from train.evaluations import BEST_DIRECTORY, EVALUATIONS_FILE, EvaluationLog, evaluate_run
from train.hyperparameters import DQN, PPO, parse_stored_hyperparameters
from train.imitation import imitate_teacher
from train.process_state import configure_torch
from train.run_directories import is_pending, save_snapshot
from train.user_code import UserCode, import_object
from train.warm_up import warm_up_critic

CHECKPOINT_SECONDS = 20.0
_MAX_CURVE_POINTS = 200


class Recorder(BaseCallback):
    """Extends the learning curve, saves checkpoints and evaluates, between updates.

    Attributes:
        run_directory: Where the files are written.
        run: The metadata at the start of this session.
        user_code: The run's custom code.
        wrappers: The env's wrapper instances, whose statistics are saved with the weights.
        metrics: The callback that collects the task's metrics for each point of the curve.
        curve: The learning curve so far.
        log: The evaluations so far. Other callbacks see them as `locals["evaluations"]`.
        steps: The steps that the networks have been updated on.
    """

    def __init__(
        self, run_directory: Path, run: RunMetadata, user_code: UserCode, wrappers: Sequence[Any]
    ) -> None:
        super().__init__()
        self.run_directory = run_directory
        self.run = run
        self.user_code = user_code
        self.wrappers = wrappers
        self.metrics = MetricsCollector()
        self.log = EvaluationLog.from_directory(run_directory)
        # A killed run may have written points after its last checkpoint.
        points = LearningCurve.from_directory(run_directory).points
        self.curve = LearningCurve(points=[point for point in points if point.steps <= run.steps])
        self.steps = self._collected_steps = self._last_point_steps = run.steps
        self._last_save_time = time.monotonic()
        self._start_time = self._last_save_time - run.seconds

    @override
    def _on_training_start(self) -> None:
        self.locals["evaluations"] = self.log.evaluations

    @override
    def _on_step(self) -> bool:
        return True

    @override
    def _on_rollout_start(self) -> None:
        self.steps = self.model.num_timesteps
        if self.steps - self._last_point_steps >= self.run.planned_steps / _MAX_CURVE_POINTS:
            self._add_point()
        self._evaluate_if_due()
        if time.monotonic() - self._last_save_time >= CHECKPOINT_SECONDS:
            self.save()

    @override
    def _on_rollout_end(self) -> None:
        self._collected_steps = self.model.num_timesteps

    @override
    def _on_training_end(self) -> None:
        self.steps = self._collected_steps  # without a rollout that a callback cut short
        if self.steps > self._last_point_steps:
            self._add_point()
        self._evaluate_if_due()

    def _add_point(self) -> None:
        episodes, successes = self.model.ep_info_buffer, self.model.ep_success_buffer
        assert episodes is not None and successes is not None
        # All worlds start together, so the first episodes to end are biased toward success.
        if len(episodes) < min(self.model.n_envs, models.EPISODE_BUFFER_SIZE) / 2:
            return
        mean_return = float(np.mean([episode["r"] for episode in episodes]))
        self.curve.points.append(
            CurvePoint(steps=self.steps, seconds=self._get_seconds(), mean_return=mean_return)
        )
        self.curve.write(self.run_directory / CURVE_FILE)
        self._last_point_steps = self.steps
        for name, mean in self.metrics.pop_means().items():
            self.logger.record(f"rollout/{name}", mean)
        self.model.dump_logs()
        episodes.clear()
        successes.clear()

    def _evaluate_if_due(self) -> None:
        if not self.log.is_due(self.run.model_copy(update={"steps": self.steps})):
            return
        # The log is written last, so that a resumed run repeats an interrupted evaluation.
        run = self.save()
        evaluation = evaluate_run(self.run_directory, run, self.user_code)
        self.log.evaluations.append(evaluation)
        if self.log.best is evaluation:
            save_snapshot(self.run_directory, run, BEST_DIRECTORY)
        self.log.write(self.run_directory / EVALUATIONS_FILE)
        for name, mean in ({"mean_reward": evaluation.mean_return} | evaluation.metrics).items():
            self.logger.record(f"eval/{name}", mean)
        self.logger.dump(self.steps)

    def save(self) -> RunMetadata:
        """Write the checkpoint, the weights, and last their metadata, which is returned."""
        directory, seconds = self.run_directory, self._get_seconds()
        statistics = get_wrapper_statistics(self.wrappers)
        checkpoint.save_checkpoint(directory, self.model.policy, self.steps, seconds, statistics)
        write_arrays(directory / WEIGHTS_FILE, models.export_actor_weights(self.model), statistics)
        changes = {"steps": self.steps, "seconds": seconds}
        run = self.run.model_copy(update=changes | {"has_wrapper_statistics": bool(statistics)})
        run.save(directory)
        self._last_save_time = time.monotonic()
        return run

    def _get_seconds(self) -> float:
        """Return the training time, including that of earlier sessions."""
        return round(time.monotonic() - self._start_time, 2)


def train_run(
    run_directory: Path, user_code: UserCode, device_name: str, threads: int, copy_callbacks: bool
) -> None:
    """Train a run until it is finished or a callback stops it. It can resume after any exception.

    Args:
        run_directory: Contains the run's metadata. It is locked while training.
        user_code: The run's custom code.
        device_name: A torch device.
        threads: The number of torch threads.
        copy_callbacks: Whether to train with copies of the user's callback instances.

    Raises:
        ValueError: If the directory is locked, a file is damaged or training diverges.
    """
    user_code.import_wrappers()  # registers a custom env, which reading the run requires
    with configure_torch(threads), lock_path(run_directory / METADATA_FILE):
        run = RunMetadata.read(run_directory)
        # Another command may have finished it while this job was queued.
        if is_pending(run_directory, run):
            callbacks = make_callbacks(user_code.callbacks, copy_callbacks)
            device = models.resolve_device(device_name)
            _train_locked_run(run_directory, run, user_code, callbacks, device)


def _train_locked_run(
    directory: Path,
    run: RunMetadata,
    user_code: UserCode,
    user_callbacks: list[BaseCallback],
    device: torch.device,
) -> None:
    hyperparameters = parse_stored_hyperparameters(run)
    precision = str(models.select_precision(hyperparameters, device))
    hardware = {"device": str(device), "threads": torch.get_num_threads(), "precision": precision}
    has_checkpoint = (directory / checkpoint.CHECKPOINT_FILE).exists()
    # After a kill, the checkpoint may be newer than the metadata.
    progress = checkpoint.read_header(directory) if has_checkpoint else run
    run = run.model_copy(
        update={"steps": progress.steps, "seconds": progress.seconds, "hardware": hardware}
    )
    remaining_steps = hyperparameters.steps - run.steps
    env: Any = make_env(run, hyperparameters.num_envs, user_code.import_wrappers())
    model: Any = models.build_model(run, env, device, import_object(user_code.network))
    has_actor_only = not has_checkpoint and bool(run.steps or run.origin)
    if has_checkpoint:
        set_wrapper_statistics(env.wrappers, checkpoint.restore_checkpoint(directory, model.policy))
    elif has_actor_only:
        weights, wrapper_statistics = read_weights(directory, run)
        models.load_actor_weights(model, weights)
        set_wrapper_statistics(env.wrappers, wrapper_statistics)
    model.num_timesteps = run.steps
    if isinstance(hyperparameters, DQN) and run.steps:
        # The replay buffer is too large to save. Refill it in at most half the remaining steps.
        refill_steps = min(hyperparameters.learning_starts, remaining_steps // 2)
        model.learning_starts = run.steps + refill_steps
    recorder = Recorder(directory, run, user_code, env.wrappers)
    recorder.init_callback(model)
    callbacks = [recorder.metrics, recorder, *([CurriculumCallback(run)] if run.curriculum else [])]
    with contextlib.closing(configure(str(directory / "tensorboard"), ["tensorboard"])) as logger:
        model.set_logger(logger)
        is_first_session = not (has_checkpoint or run.steps)
        if isinstance(hyperparameters, PPO) and hyperparameters.teacher and is_first_session:
            imitate_teacher(run, hyperparameters, model)  # it also trains the critic
        elif has_actor_only and not isinstance(hyperparameters, DQN):
            warm_up_critic(model, env.task.max_steps, remaining_steps)
        try:
            model.learn(
                remaining_steps,
                callbacks + user_callbacks,
                log_interval=None,
                reset_num_timesteps=False,
            )
        finally:
            recorder.save()
