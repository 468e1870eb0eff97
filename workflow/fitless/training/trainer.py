"""The training loop, for every study, model, regularizer and device."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import repeat
from typing import Any

import torch
from torch import Tensor, nn

from fitless.core import user_code
from fitless.core.enums import MetricType
from fitless.core.errors import UserError
from fitless.core.rng import preserve_rng_state
from fitless.execution.executor import Executor
from fitless.execution.object_graph import TracksAttributeIdentity, contains_user_function
from fitless.execution.preservation import preserve_state
from fitless.models.building import build_module
from fitless.models.parameters import StackedParameters
from fitless.regularizers import Regularizer
from fitless.training.batches import (
    Augmentation,
    CustomAugmentation,
    gather_rows,
    iter_batches,
)
from fitless.training.custom_optimizers import CustomOptimizer, build_custom_optimizer
from fitless.training.hidden_units import HiddenUnits
from fitless.training.losses import CustomLoss
from fitless.training.metadata import LossType
from fitless.training.metrics import Outputs, Scorer, get_target_scaling
from fitless.training.optimizers import SGD, Adam, LearningRateScheduler, clip_gradient_norm
from fitless.training.random_streams import RandomStreams, get_prefetch_steps
from fitless.training.task import HOOKS, NETWORK_HOOKS, STEP_HOOKS, TrainingTask

#: With per-position labels, a split is evaluated in blocks of this many positions.
BLOCK_POSITIONS = 8192


class Trainer(TracksAttributeIdentity):
    """Trains the replicates of `task` together. Its tensors' first axis is the replicate.

    `regularizers.TrainerView` is the part of this class that regularizers may use. That documented
    interface fixes the names `kept`, `rate`, `mean_loss` and `watched`.
    """

    #: The current batch, which `compute_gradient` reads, also when a hook calls it.
    x: Tensor
    y: Tensor

    def __init__(self, task: TrainingTask, executor: Executor):
        # No earlier replicate or attempt may survive in the user's globals, or in memory.
        user_code.unload_user_modules()
        gc.collect()
        run, examples, metadata = task.run, task.examples, task.metadata
        self.task, self.executor = task, executor
        self.model, self.training, self.seeds = run.model, run.training, run.seeds
        self.device = torch.device(run.device)
        #: Of the parameters. With `precision: bfloat16`, only the forward pass is autocast.
        self.dtype = torch.float64 if self.training.precision == "float64" else torch.float32
        scaling = get_target_scaling(task.dataset)
        self.scorer = Scorer(metadata, self.training.loss, run.metric, scaling)
        self.loss = self.scorer.loss

        self.all_x = torch.as_tensor(examples.x, device=self.device)
        self.positions = metadata.positions
        if self.positions and not self.model.module:
            raise UserError(
                f"y has a label for each of {self.positions} positions, which needs a model.module "
                "that returns (batch, positions, classes). If y holds quantities, set data.task: "
                "regression."
            )
        #: Per-position labels are encoded batch by batch, since one-hot rows would be far larger.
        self.all_y = torch.as_tensor(examples.y, device=self.device)
        if not self.positions:
            self.all_y = self.loss.encode_targets(self.all_y.to(self.dtype))
        #: For each split, every replicate's indices into `all_x` and `all_y`, padded with -1.
        self.rows = {s: torch.as_tensor(r, device=self.device) for s, r in examples.rows.items()}
        self.output_count = self.loss.class_count if self.positions else self.all_y.shape[1]
        #: A batch of two inputs, as the network takes them.
        self.example_input = self.convert_inputs(self.all_x[self.rows["train"][0, :2]])
        self.batch_size = self.training.get_batch_size(metadata.epoch_size)
        self.steps_per_epoch = metadata.epoch_size / self.batch_size
        self.steps = self.training.get_step_count(metadata.epoch_size)

        self.runner = executor.create_runner(self.build_replicate, self.seeds)
        self.networks, self.gradient = self.runner.networks, self.runner.gradient
        self.rate = LearningRateScheduler(self.training, self.steps)
        self.optimizer = self._build_optimizer()
        #: The networks that are reported and saved. Early stopping replaces them with its best.
        self.kept = self.networks
        if isinstance(self.optimizer, CustomOptimizer):
            self.kept = self.optimizer.evaluated_networks
        #: False for a replicate that has stopped early, although the others still update it.
        self.is_running = torch.ones(len(self.seeds), dtype=torch.bool, device=self.device)
        #: The last batch's output, whose loss the progress line shows. A built-in network is
        #: evaluated on demand instead, but user code might have side effects.
        self._batch_result = self.networks.flat.new_empty(0)
        self._has_user_code = task.has_user_code
        #: The roots of the user's Python state in a forward pass, for the executor's guards.
        self._network_objects = [self.runner.module] if task.has_user_code_in_network else []
        self.hidden_units = HiddenUnits()
        self.regularizers = self._build_regularizers()
        #: For each hook's name, the regularizers' methods that override it.
        self.hooks = {hook: self._collect_hooks(hook) for hook in HOOKS}
        self.hidden_units.hooks = self.hooks["hidden"]

    # Training

    def train_until(self, pause_steps: Sequence[int]) -> Iterator[int]:
        """Train, and yield each of `pause_steps` once that many updates are done."""
        batches = self.create_batch_iterator()
        # A torch.optim optimizer keeps its state in Python, so it runs outside the compiled step.
        custom_optimizer = self.optimizer if isinstance(self.optimizer, CustomOptimizer) else None
        run_step = self._compile_step(self.prepare_update if custom_optimizer else self.run_step)
        step, is_stopped, progress = 0, False, self.task.progress
        for pause_step in pause_steps:
            while step < pause_step and not is_stopped:
                self.rate.set_step(step)
                run_step(*next(batches))
                if custom_optimizer:
                    self.apply_update()
                    custom_optimizer.update_evaluated_networks()
                step += 1
                if progress.is_due():
                    progress.print_line(self.seeds, self._describe_step(step))
                for should_stop in self.hooks["should_stop"]:
                    is_stopped |= should_stop(step)
            self.executor.verify_rng_state()
            yield pause_step
        self.executor.verify_guards()

    def _describe_step(self, step: int) -> str:
        if self._has_user_code:
            losses = self._compute_batch_losses(self._batch_result)
        else:
            losses = self._compute_mean_loss(self.networks, self.rows["train"][:, :256])
        return f"step {step:,} of {self.steps:,}, loss {losses.median().item():.4g}"

    def run_step(self, x: Tensor, y: Tensor) -> None:
        """Update every replicate once, on its slice of the batch."""
        self.prepare_update(x, y)
        self.apply_update()

    def prepare_update(self, x: Tensor, y: Tensor) -> None:
        """Leave the final gradient for this batch in `self.gradient`."""
        self.x, self.y = x, y
        self.compute_gradient()
        self._run_hooks("revise_gradient")
        if self.training.clip_norm:
            clip_gradient_norm(self.runner.get_gradients(), self.training.clip_norm)
        self._run_hooks("before_update")

    def apply_update(self) -> None:
        has_weight_penalty = bool(self.hooks["penalty_gradient"])
        self.optimizer.update_parameters(self.runner.get_updated_names(has_weight_penalty))
        self._run_hooks("after_update")

    def list_updated_weights(self) -> list[tuple[Tensor, float]]:
        """As `torch.optim.AdamW`, skip those without a gradient or outside the optimizer."""
        networks = self.networks
        ratios = dict.fromkeys(networks.weight_names, 1.0)
        if isinstance(self.optimizer, CustomOptimizer):
            ratios = self.optimizer.get_rate_ratios()
        names = [name for name in networks.weight_names if name in ratios]
        if not self.hooks["penalty_gradient"]:  # which gives every weight a gradient
            names = [name for name in names if name in self.runner.reached_names]
        if names == networks.weight_names and all(ratios[name] == 1 for name in names):
            return [(networks.flat_weights, 1.0)]
        return [(networks.parameters[name], ratios[name]) for name in names]

    @torch.enable_grad()
    def compute_gradient(self) -> None:
        """Write the gradient of the loss and all penalties on `self.x` into `self.gradient`."""
        with self.hidden_units.enable_hooks():  # gradient checkpointing reruns them in backward
            result, *penalties = self.runner.run_forward(self.forward_replicate, self.x, self.y)
            losses = self._compute_batch_losses(result) + sum(penalties)
            if self._has_user_code:
                if self._batch_result.shape != result.shape:
                    self._batch_result = torch.empty_like(result)
                self._batch_result.copy_(result.detach())
            self.runner.run_backward(losses.sum())  # the sum separates, as replicates share nothing
        self._run_hooks("penalty_gradient")

    def _compute_batch_losses(self, result: Tensor) -> Tensor:
        """`result` is the first of `forward_replicate`, stacked. Positions are weighted equally."""
        y = self.y.flatten(1, -2)
        if not isinstance(self.loss, CustomLoss):
            result = self.loss.compute_per_example(result, y)
        if not self.positions:
            return result.mean(1)
        weights = y.sum(2)
        return result.where(weights > 0, 0).sum(1) / weights.sum(1)

    def forward_replicate(self, module: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        """Return one network's output, or its per-example custom loss, followed by each penalty.

        User code sees one network, so it runs here. Built-in losses take all replicates at once.
        """
        (result,) = self._compute_output(module, x)
        if isinstance(self.loss, CustomLoss):
            result = self.loss.compute_per_example(result, y.flatten(0, -2))
        penalties = []
        for hook in self.hooks["penalty"]:
            with self._enable_autocast():
                penalty = hook(module, x.clone(), y.squeeze(1).clone())
            if not isinstance(penalty, Tensor) or penalty.numel() != 1:
                title = hook.__self__.title
                raise UserError(f"The penalty {title} must return a scalar tensor, as mean() does.")
            penalties.append(penalty.reshape(()))
        return result, *penalties

    def _compute_output(self, module: nn.Module, x: Tensor) -> tuple[Tensor]:
        """Return one row an example or position, in a tuple as the runners require."""
        name, batch = self.model.module or "The network", f"a batch of shape {tuple(x.shape)}"
        try:
            with user_code.wrap_user_errors(), self._enable_autocast():
                output = module(x.clone())  # the module may mutate its input
        except (RuntimeError, ValueError, IndexError) as error:  # no user frame: a torch.nn layer
            raise UserError(f"{name} fails on {batch}: {' '.join(str(error).split())}") from error
        width = self.output_count
        if isinstance(self.loss, CustomLoss) and isinstance(output, Tensor) and output.ndim > 1:
            is_single_logit = self.loss.class_count == 2 and output.shape[-1] == 1
            if is_single_logit or not self.loss.class_count:  # such as a mean and a variance
                width = output.shape[-1]
        expected = (len(x), self.positions, width) if self.positions else (len(x), width)
        actual = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if actual != expected:
            message = f"{name} returns {actual} for {batch}. It must return a tensor of shape "
            hint = ", one logit per class. If y holds quantities, set data.task: regression"
            raise UserError(f"{message}{expected}{hint if self.loss.class_count else ''}.")
        output = output.flatten(0, -2)
        return (output.float() if output.dtype == torch.bfloat16 else output,)

    def _enable_autocast(self) -> AbstractContextManager[object]:
        if self.training.precision == "bfloat16":
            return torch.autocast(self.device.type, torch.bfloat16)
        return nullcontext()

    def _run_hooks(self, name: str) -> None:
        for hook in self.hooks[name]:
            hook()

    # Construction

    def build_replicate(self, seed: int) -> nn.Module:
        module = build_module(self.model, seed, self.example_input, self.output_count, self.dtype)
        if self.task.warm_start:
            self.task.warm_start(module, seed, self.example_input)
        return module

    def _build_optimizer(self) -> Adam | SGD | CustomOptimizer[Any]:
        if self.training.optimizer == "adam":
            return Adam(self.runner, self.rate)
        if self.training.optimizer == "sgd":
            return SGD(self.runner, self.rate, self.training.momentum)
        return build_custom_optimizer(self.runner, self.rate)

    def _build_regularizers(self) -> dict[str, Regularizer]:
        capabilities = {*self.task.metadata.traits, *self.rows, "ensembles"}
        if self.example_input.is_floating_point():
            capabilities.add("continuous")
        if self.positions:  # a shift would misalign inputs and labels
            capabilities.discard("signals")
        if self.loss.type is LossType.LOG_LOSS:
            capabilities.add("cross_entropy")
        classes, strengths = self.task.load_regularizer_classes(), self.task.run.regularizers
        if any(cls.overrides_hook("hidden") for cls in classes.values()):
            self.hidden_units.attach_hooks(self.runner.module)
        instances = {}
        # Those that validate `self.kept` are built last, after the others may have replaced it.
        for name in sorted(classes, key=lambda name: classes[name].checks):
            if problem := classes[name].check_requirements(strengths[name], capabilities):
                raise UserError(f"The regularizer {name} {problem}.")
            streams = RandomStreams(name, self.seeds, self.runner, self.hidden_units)
            construct = self._wrap_unverified(name, classes[name])
            instances[name] = construct(strengths[name], self, streams)
        return {name: instances[name] for name in classes}

    def _collect_hooks(self, hook: str) -> list[Any]:
        methods = {
            name: getattr(regularizer, hook)
            for name, regularizer in self.regularizers.items()
            if regularizer.overrides_hook(hook)
        }
        if hook in (*NETWORK_HOOKS, *STEP_HOOKS):  # the executor wraps the step as a whole
            return list(methods.values())
        return [self._wrap_unverified(name, method) for name, method in methods.items()]

    def _wrap_unverified(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """A regularizer is unverified unless it is built in and declares `static = True`."""
        if name in self.task.find_unverified_regularizers(*HOOKS):
            return self.executor.wrap_stacked_code(function)
        return function

    def _compile_step(self, step: Callable[[Tensor, Tensor], None]) -> Callable[..., None]:
        optimizer = self.optimizer
        if isinstance(optimizer, CustomOptimizer) and contains_user_function(optimizer.optimizer):
            self.executor.reject_tracing("the optimizer runs user code between traced steps")
        names = self.task.find_unverified_regularizers(*NETWORK_HOOKS, *STEP_HOOKS)
        user_objects: list[object] = []
        if self.task.has_user_code_in_step:
            user_objects += [self.runner.module, *(self.regularizers[name] for name in names)]
        if isinstance(self.loss, CustomLoss):
            user_objects.append(self.loss.adapter.function)
        return self.executor.compile_step(step, user_objects)

    def create_batch_iterator(self) -> Iterator[tuple[Tensor, Tensor]]:
        rows = [padded[padded >= 0] for padded in self.task.examples.rows["train"]]
        if len(rows) == 1:  # all replicates share one sample
            rows = rows * len(self.seeds)
        for resample in self.hooks["resample"]:
            rows = resample(rows)
        batch_size = self.batch_size if self.training.batch_size else max(map(len, rows))
        is_full_batch = all(len(replicate_rows) == batch_size for replicate_rows in rows)
        shuffler = None
        if self.training.shuffle and not is_full_batch:
            shuffler = RandomStreams("order", self.seeds, self.runner, self.hidden_units)

        augmentations: list[Augmentation] = list(self.hooks["augment"])
        example_size = max(self.example_input[0].numel(), self.positions * self.output_count)
        prefetch_steps = get_prefetch_steps(batch_size * example_size)
        if self.training.augment:
            augmentations.insert(0, CustomAugmentation(self.training.augment))
            prefetch_steps = 1  # its random draws alternate with the model's, as in a plain loop
        transforms = [lambda x, y: (self.convert_inputs(x), self._encode_labels(y)), *augmentations]
        batches = iter_batches(
            self.all_x, self.all_y, rows, batch_size, prefetch_steps, shuffler, transforms
        )
        if is_full_batch and not augmentations:
            x, y = next(batches)
            return repeat((x.contiguous(), y.contiguous()))
        return batches

    def convert_inputs(self, x: Tensor) -> Tensor:
        """Scale uint8 images to [0, 1]. Other integers stay token ids for a user's module."""
        if x.dtype == torch.uint8 and self.all_x.ndim > 2:
            return x.to(self.dtype).div_(255)
        is_tokens = self.model.module and not x.is_floating_point() and x.dtype != torch.bool
        return x.to(torch.int64 if is_tokens else self.dtype)

    def _encode_labels(self, y: Tensor) -> Tensor:
        return self.loss.encode_targets(y.to(self.dtype)) if self.positions else y

    # Evaluation

    def predict_inputs(self, networks: StackedParameters, x: Tensor) -> Tensor:
        """Map x of shape (replicates or 1, examples, …) to (replicates, examples, outputs)."""
        return self._predict_in_chunks(networks, x.shape[1], lambda chunk: x[:, chunk])

    def evaluate_rows(self, networks: StackedParameters, rows: Tensor) -> Outputs:
        """Return outputs and targets for `rows`, of shape (replicates or 1, examples)."""
        indices = rows.clamp(min=0)
        output = self._predict_in_chunks(
            networks, rows.shape[1], lambda chunk: gather_rows(self.all_x, indices[:, chunk])
        )
        return Outputs(output, *self.gather_targets(rows))

    def gather_targets(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the `target` and the `valid_mask` of `Outputs`."""
        y, valid_mask = gather_rows(self.all_y, rows.clamp(min=0)), rows >= 0
        if self.positions:
            valid_mask = (valid_mask[..., None] & (y.long() >= 0)).flatten(1)
        target, replicate_count = self._encode_labels(y).flatten(1, -2), len(self.seeds)
        return target.expand(replicate_count, -1, -1), valid_mask.expand(replicate_count, -1)

    def split_into_blocks(self, rows: Tensor) -> Sequence[Tensor]:
        if not self.positions:
            return [rows]
        return rows.split(math.ceil(BLOCK_POSITIONS / self.positions), dim=1)

    def evaluate_blocks(self, networks: StackedParameters, rows: Tensor) -> Iterator[Outputs]:
        return (self.evaluate_rows(networks, block) for block in self.split_into_blocks(rows))

    @torch.no_grad()
    def _predict_in_chunks(
        self, networks: StackedParameters, example_count: int, get_inputs: Callable[[slice], Tensor]
    ) -> Tensor:
        chunk_size = self.executor.get_chunk_size(self.example_input[0].numel(), self.batch_size)
        with self.runner.use_for_evaluation(networks):
            for start in range(0, example_count, chunk_size):
                chunk = slice(start, start + chunk_size)
                x = self.convert_inputs(get_inputs(chunk))
                output = self.executor.predict_chunk(
                    self._compute_output,
                    networks,
                    x.expand(len(self.seeds), *x.shape[1:]),
                    self._network_objects,
                    variant=self.hidden_units.is_enabled,
                )
                # A list of small outputs would fragment the heap, and pin the memory between them.
                if start == 0:
                    shape = len(output), example_count, self.positions or 1, output.shape[2]
                    outputs = output.new_empty(shape)
                outputs[:, chunk] = output.unflatten(1, (-1, shape[2]))
                if self.task.progress.is_due():
                    self.task.progress.print_line(self.seeds, "evaluating")
        return outputs.flatten(1, 2)

    @contextmanager
    def isolate_scoring(self) -> Iterator[None]:
        """Undo what the user's loss and metric do to counters and generators in this block."""
        functions = [self.scorer.metric.function] if self.scorer.metric else []
        if isinstance(self.loss, CustomLoss):
            functions.append(self.loss.adapter.function)
        if functions:
            with preserve_state(functions), preserve_rng_state():
                yield
        else:
            yield

    def mean_loss(self, networks: StackedParameters, split: str) -> Tensor:
        """Return each replicate's loss on the whole `split`, in evaluation mode."""
        return self._compute_mean_loss(networks, self.rows[split])

    def _compute_mean_loss(self, networks: StackedParameters, rows: Tensor) -> Tensor:
        blocks = self.evaluate_blocks(networks, rows)
        with self.isolate_scoring():
            return self.scorer.score_metrics(blocks, MetricType.LOSS).compute_mean(MetricType.LOSS)

    def watched(self, networks: StackedParameters) -> Tensor:
        """Return each replicate's primary metric on its whole validation set."""
        scorer, blocks = self.scorer, self.evaluate_blocks(networks, self.rows["validation"])
        with self.isolate_scoring():
            scores = scorer.score_metrics(blocks, *scorer.selection_types)
        return scorer.compute_selection_metric(scores)
