"""The trainer: epochs of gradient descent, validation after each, early stopping and checkpoints."""

import logging
import math
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from models.captioners.interface import Captioner
from models.captioners.spec import Phase, Spec
from pipeline.runtime.devices import AdaptiveBatch, autocast_dtype, restore_rng_states, rng_states
from pipeline.runtime.errors import PipelineError
from pipeline.runtime.progress import counter, stop_if_cancelled
from pipeline.training.batches import BatchIndices, CaptionDataset
from pipeline.training.checkpoints import resume, save_checkpoint
from pipeline.training.curves import write_curves

SYNC_INTERVAL = 50  # The loss is read every this many steps, since reading it makes the host wait for a GPU.

log = logging.getLogger("reelcap")


def make_optimiser(parameters: list[nn.Parameter], spec: Spec, rate: float) -> torch.optim.Optimizer:
    if spec.optimiser == "rmsprop":
        options: dict[str, Any] = {"alpha": 0.95, "eps": 1e-4, "momentum": 0.9, "centered": True}
        return torch.optim.RMSprop(parameters, rate, weight_decay=spec.weight_decay, **options)
    return torch.optim.AdamW(parameters, rate, weight_decay=spec.weight_decay, fused=True)


class Trainer:
    """Trains one phase, which names the loss and the modules that learn. It resumes from `folder`."""

    def __init__(
        self,
        network: Captioner,
        phase: Phase,
        dataset: CaptionDataset,
        folder: Path,
        title: str = "Train",
        checkpoint_seconds: float = math.inf,
    ) -> None:
        self.network, self.spec, self.phase, self.dataset = network, network.spec, phase, dataset
        self.folder, self.title, self.checkpoint_seconds = folder, title, checkpoint_seconds
        self.device = dataset.split.device

        self.modules = [network.get_submodule(name) for name in phase.trains] or [network]
        self.parameters = [p for module in self.modules for p in module.parameters() if p.requires_grad]
        if not self.parameters:
            raise PipelineError(f"{title} has no parameters to train. Have `own_phases` return no phases.")
        self.optimiser = make_optimiser(self.parameters, self.spec, phase.learning_rate)
        self.dtype = autocast_dtype(self.device, self.spec.width) if self.spec.mixed_precision else None
        self.scaler = torch.amp.GradScaler("cuda", enabled=self.dtype == torch.float16)
        self.micro_batch = AdaptiveBatch(self.spec.batch_size, "videos in training")

        self.state = state = resume(folder, network, self.optimiser)
        self.saved_at = time.monotonic()
        if state.scaler:
            self.scaler.load_state_dict(state.scaler)
        if state.step:
            log.info("%s: resuming after batch %d of epoch %d", title, state.step, len(state.history) + 1)
        elif state.history:
            log.info("%s: resuming after epoch %d", title, len(state.history))

        averaged = set(self.parameters if self.spec.averaging else ())
        weights = {name: p.detach() for name, p in network.named_parameters() if p in averaged}
        state.ema = {name: state.ema.get(name, w).to(w.device, copy=True) for name, w in weights.items()}
        self.ema, self.ema_weights = list(state.ema.values()), list(weights.values())

    def fit(self, validate: Callable[[Captioner], float] | None) -> dict[str, Any]:
        """Train until the epochs or the patience run out, and leave the best weights in the network."""
        state, spec, phase = self.state, self.spec, self.phase
        steps = len(self.dataset.epoch_batches(np.random.default_rng(0), phase.every_caption))
        done = len(state.history) * steps + state.step
        with counter(self.title, "batch", phase.epochs * steps, done=done) as bar:
            while (epoch := len(state.history)) < phase.epochs and epoch - state.best_epoch < spec.patience:
                bar.set_description_str(f"{self.title}, epoch {epoch + 1} of {phase.epochs}", refresh=False)
                self.end_epoch(epoch, self.train_epoch(epoch, bar.update), validate)

        write_curves(state.history, self.folder)  # A kill may have come just after the last checkpoint.
        self.network.set_weights(state.best, self.folder)
        best = state.history[state.best_epoch - 1]
        return {"epochs": len(state.history), "epoch": best["epoch"], "val_cider": best["val_cider"]}

    def end_epoch(self, epoch: int, loss: float, validate: Callable[[Captioner], float] | None) -> None:
        """Validate, keep the weights if they are the best so far, and save a checkpoint."""
        state = self.state
        started = time.monotonic() - state.seconds
        with self.using_ema():
            cider = validate(self.network) if validate else None
            is_worse = validate and epoch and cider < state.history[state.best_epoch - 1]["val_cider"]
            if self.spec.keep_last or not (is_worse and self.phase.keep_best):
                weights = self.network.trained_weights()
                state.best_epoch = epoch + 1
                state.best = {name: weight.to("cpu", copy=True) for name, weight in weights.items()}

        rate, seconds = self.learning_rate(epoch, 0.5), round(time.monotonic() - started, 1)
        state.history.append(
            {"epoch": epoch + 1, "loss": loss, "rate": rate, "val_cider": cider, "seconds": seconds}
        )
        state.step, state.loss, state.seconds, state.rng = 0, 0.0, 0.0, {}
        self.save()
        write_curves(state.history, self.folder)

    def learning_rate(self, epoch: int, fraction: float) -> float:
        """Return the rate at some fraction of an epoch."""
        spec, phase = self.spec, self.phase
        if phase.warmup:
            done = (epoch + fraction) / phase.epochs
            return phase.learning_rate * min(done / phase.warmup, (1 - done) / (1 - phase.warmup))
        return phase.learning_rate * (0.5 ** (epoch / spec.halve_every) if spec.halve_every else 1)

    def train_epoch(self, epoch: int, on_step: Callable[[], object] = lambda: None) -> float:
        """Take an epoch's remaining steps, and return its mean loss."""
        state, spec, phase = self.state, self.spec, self.phase
        # All of an epoch's randomness comes from this seed, so only a checkpoint within one needs RNG states.
        seed = zlib.crc32(f"{spec.seed} {phase.name} {epoch}".encode())
        torch.manual_seed(seed)
        restore_rng_states(state.rng, self.device)
        batches = self.dataset.epoch_batches(np.random.default_rng(seed), phase.every_caption)
        self.network.eval()
        for module in self.modules:
            module.train()

        started, steps = time.monotonic() - state.seconds, len(batches)
        losses: list[Tensor] = []
        for step in range(state.step, steps):
            stop_if_cancelled(self.title)
            self.optimiser.param_groups[0]["lr"] = self.learning_rate(epoch, (step + 0.5) / steps)
            losses.append(self.train_step(batches[step], (epoch + step / steps) / phase.epochs))
            if self.ema:
                # Early on it spans only the last quarter of the steps, so that the initial weights fade.
                span = max(1, min(spec.averaging * steps, (epoch * steps + step) / 4))
                torch._foreach_lerp_(self.ema, self.ema_weights, 1 / span)

            is_due = time.monotonic() - self.saved_at > self.checkpoint_seconds
            if is_due or step + 1 == steps or len(losses) == SYNC_INTERVAL:
                for loss in torch.stack(losses).tolist():
                    state.loss += loss
                state.step, state.seconds, losses = step + 1, time.monotonic() - started, []
                self.check_finite()
            if is_due:
                state.rng = rng_states(self.device)
                self.save()
            on_step()
        return state.loss / steps

    def train_step(self, indices: BatchIndices, fraction: float) -> Tensor:
        """Update the weights once. The loss stays on the device, since fetching it would need a sync."""
        loss = self.micro_batch.run(partial(self.accumulate_gradients, indices, fraction))
        if self.spec.clip_norm:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.parameters, self.spec.clip_norm)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return loss

    def accumulate_gradients(self, indices: BatchIndices, fraction: float, size: int) -> Tensor:
        """Add up a batch's gradient from `size` videos at a time, which is all of them if memory allows."""
        self.optimiser.zero_grad()
        total, words = torch.zeros((), device=self.device), self.dataset.count_words(indices)
        for part in (indices[start : start + size] for start in range(0, len(indices), size)):
            with torch.autocast(self.device.type, self.dtype, enabled=self.dtype is not None):
                loss = self.network(self.dataset.batch(part, fraction), self.phase.objective)
            loss = loss * (self.dataset.count_words(part) / words)  # A loss is a mean over words.
            self.scaler.scale(loss).backward()
            total += loss.detach()
        return total

    @contextmanager
    def using_ema(self) -> Iterator[None]:
        """Swap in the EMA of the weights, if one is kept. It is free of the last batches' noise."""
        latest = [weight.clone() for weight in self.ema_weights]
        for weight, average in zip(self.ema_weights, self.ema, strict=True):
            weight.copy_(average)
        yield
        for weight, original in zip(self.ema_weights, latest, strict=True):
            weight.copy_(original)

    def check_finite(self) -> None:
        """Check the loss, and the weights, which the last step may have spoilt before a loss shows it."""
        sums = torch.stack([parameter.detach().sum() for parameter in self.parameters])
        if not (math.isfinite(self.state.loss) and sums.isfinite().all()):
            raise PipelineError(
                f"{self.title}: the loss is no longer finite in epoch {len(self.state.history) + 1}. The "
                f"last good checkpoint is kept in {self.folder}. Lower the learning rate."
            )

    def save(self) -> None:
        self.state.scaler = self.scaler.state_dict()
        save_checkpoint(self.folder, self.network, self.optimiser, self.state)
        self.saved_at = time.monotonic()
