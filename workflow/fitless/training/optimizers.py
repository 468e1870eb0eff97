"""The built-in optimizers and the learning rate schedule.

They avoid `torch.optim.Optimizer`, whose constructor costs a job 2 s of imports.
"""

import torch
from torch import Tensor
from torch.optim.adam import adam

from fitless.execution.runners import Runner
from fitless.training.settings import TrainingConfig


class LearningRateScheduler:
    def __init__(self, training: TrainingConfig, step_count: int):
        self.training, self.step_count = training, step_count
        #: The schedule's current multiplier of `training.learning_rate`.
        self.factor = 1.0
        #: The current learning rate. A trace would freeze a float, so a varying one is a tensor.
        self.value: float | Tensor = training.learning_rate
        if training.has_schedule:
            self.value = torch.tensor(training.learning_rate, dtype=torch.float64)

    def set_step(self, step: int) -> None:
        if isinstance(self.value, Tensor):
            self.factor = self.training.compute_schedule_factor(step, self.step_count)
            self.value.fill_(self.factor * self.training.learning_rate)

    def descend(self, values: Tensor, direction: Tensor, scale: float = 1.0) -> None:
        """Subtract `scale` × learning rate × `direction` from `values`, in place."""
        if isinstance(self.value, Tensor):
            values.sub_(direction * (self.value * scale))
        else:
            values.add_(direction, alpha=-self.value * scale)


class Adam:
    def __init__(self, runner: Runner, scheduler: LearningRateScheduler):
        self.runner, self.scheduler = runner, scheduler
        self.parameters = runner.split_for_optimizer(runner.networks)
        self.gradients = runner.split_for_optimizer(runner.gradient)
        self.first_moments = runner.split_for_optimizer(runner.networks.create_zeros())
        self.second_moments = runner.split_for_optimizer(runner.networks.create_zeros())
        self.step_counts = [p.new_zeros((), dtype=torch.float32) for p in self.parameters]

    def update_parameters(self, names: list[str]) -> None:
        indices = self.runner.get_update_indices(names)
        adam(
            params=[self.parameters[index] for index in indices],
            grads=[self.gradients[index] for index in indices],
            exp_avgs=[self.first_moments[index] for index in indices],
            exp_avg_sqs=[self.second_moments[index] for index in indices],
            max_exp_avg_sqs=[],
            state_steps=[self.step_counts[index] for index in indices],
            fused=True,
            lr=self.scheduler.value,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )


class SGD:
    def __init__(self, runner: Runner, scheduler: LearningRateScheduler, momentum: float):
        self.runner, self.scheduler, self.momentum = runner, scheduler, momentum
        self.parameters = runner.split_for_optimizer(runner.networks)
        self.gradients = runner.split_for_optimizer(runner.gradient)
        self.velocities = runner.split_for_optimizer(runner.networks.create_zeros())

    def update_parameters(self, names: list[str]) -> None:
        for index in self.runner.get_update_indices(names):
            direction, velocity = self.gradients[index], self.velocities[index]
            if self.momentum:
                direction = torch.add(direction, velocity, alpha=self.momentum, out=velocity)
            self.scheduler.descend(self.parameters[index], direction)


def clip_gradient_norm(gradients: list[Tensor], max_norm: float) -> None:
    """Apply `torch.nn.utils.clip_grad_norm_` to each replicate of the stacked `gradients`."""
    flattened = [gradient.view(len(gradient), -1) for gradient in gradients]
    norms = torch.stack([gradient.norm(dim=1) for gradient in flattened]).norm(dim=0)
    scales = (max_norm / (norms + 1e-6)).clamp(max=1)
    for gradient in flattened:
        gradient.mul_(scales[:, None])
