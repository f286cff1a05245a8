"""The one training loop. The link says which loss is descended, and by which parameters."""

import logging
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from models.captioners.base import Captioner
from models.captioners.spec import Link, Spec
from pipeline.errors import PipelineError
from pipeline.progress import progress as progress_bar
from pipeline.training.batches import Captions
from pipeline.training.checkpoints import checkpoints_in, resume, save_checkpoint
from pipeline.training.curves import write_curves

log = logging.getLogger("reelcap")


def make_optimiser(parameters: list[nn.Parameter], spec: Spec, rate: float) -> torch.optim.Optimizer:
    if spec.optimiser == "rmsprop":
        return torch.optim.RMSprop(
            parameters,
            rate,
            alpha=0.95,
            eps=1e-4,
            momentum=0.9,
            centered=True,
            weight_decay=spec.weight_decay,
        )
    return torch.optim.AdamW(parameters, rate, weight_decay=spec.weight_decay, fused=True)


def low_precision(spec: Spec, device: torch.device) -> torch.dtype | None:
    if device.type != "cuda" or not spec.mixed_precision:
        return None
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def fit(
    network: Captioner,
    link: Link,
    captions: Captions,
    validate: Callable[[Captioner], float],
    folder: Path,
    title: str,
) -> dict[str, Any]:
    """Train, going on from any checkpoint in `folder`. Leaves the best epoch's weights in the network."""
    spec, device = network.spec, captions.split.device
    learners = [network.get_submodule(name) for name in link.trains] or [network]
    parameters = [parameter for module in learners for parameter in module.parameters()]
    optimiser = make_optimiser(parameters, spec, link.learning_rate)
    objective = getattr(network, link.objective)
    dtype = low_precision(spec, device)
    scaler = torch.amp.GradScaler("cuda", enabled=dtype == torch.float16)

    done = resume(folder, network, optimiser)
    if done.history:
        log.info("%s: going on after epoch %d", title, len(done.history))
    if done.scaler:
        scaler.load_state_dict(done.scaler)

    while (epoch := len(done.history)) < link.epochs and epoch - done.best_epoch < spec.patience:
        started = time.monotonic()
        # All chance in an epoch comes from this seed, so a checkpoint needs no generator's state.
        seed = zlib.crc32(f"{spec.seed} {link.name} {epoch}".encode())
        torch.manual_seed(seed)
        deals = captions.deal_epoch(np.random.default_rng(seed), link.every_caption)
        rate = link.learning_rate * (0.5 ** (epoch / spec.halve_every) if spec.halve_every else 1)
        optimiser.param_groups[0]["lr"] = rate
        network.eval()
        for module in learners:
            module.train()

        total = 0.0
        for step, deal in enumerate(progress_bar(deals, f"{title}, epoch {epoch + 1}", "batch")):
            batch = captions.batch(deal, progress=(epoch + step / len(deals)) / link.epochs)
            with torch.autocast(device.type, dtype, enabled=dtype is not None):
                loss = objective(batch)
            total += loss.item()
            if not np.isfinite(total):
                raise PipelineError(
                    f"{title}: the loss is no longer finite in epoch {epoch + 1}. The last good checkpoint "
                    f"is kept in {folder}. Lower the learning rate."
                )
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            if spec.clip_norm:
                scaler.unscale_(optimiser)
                nn.utils.clip_grad_norm_(parameters, spec.clip_norm)
            scaler.step(optimiser)
            scaler.update()

        cider = validate(network)
        if not (link.keep_best and done.history and cider < done.history[done.best_epoch - 1]["val_cider"]):
            done.best_epoch = epoch + 1
            done.best_weights = {
                name: tensor.to("cpu", copy=True) for name, tensor in network.state_dict().items()
            }
        seconds = round(time.monotonic() - started, 1)
        entry = {
            "epoch": epoch + 1,
            "loss": total / len(deals),
            "val_cider": cider,
            "rate": rate,
            "seconds": seconds,
        }
        done.history.append(entry)
        done.scaler = scaler.state_dict()
        save_checkpoint(folder, network, optimiser, done)
        write_curves(done.history, folder)

    write_curves(done.history, folder)
    network.load_state_dict(done.best_weights)
    return {
        "epochs": len(done.history),
        **{key: done.history[done.best_epoch - 1][key] for key in ("epoch", "val_cider")},
    }


def forget_checkpoints(folder: Path) -> None:
    for path in [*checkpoints_in(folder), *folder.glob("*.tmp")]:
        path.unlink()
