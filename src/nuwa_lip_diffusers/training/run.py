"""A whole run: steps, reviews and checkpoints, then the finished model.

The output appears only when it is finished. Until then everything is in `OUTPUT.run` beside it, so that sharing the
model shares no checkpoint and no sheet of the training photos.
"""

import math
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list, gather_object
from filelock import FileLock, Timeout
from safetensors.torch import load_file
from torch import Tensor
from tqdm import tqdm

from ..data import Example, PhotoDataset
from ..files import SCRATCH_PREFIX, is_occupied, staged
from .checkpoints import Checkpoint, Progress, save_checkpoint
from .feed import Feed
from .first_starter import as_it_began
from .format_one import as_in_format_one
from .review import look, measure, with_weights
from .samples import Batch, Sampler
from .selection import Selection
from .task import TrainingTask
from .trainer import Trainer

GPU_STEPS_UNWATCHED = 10  # reading a loss makes the host wait for the device


@dataclass(frozen=True)
class RunOptions:
    """How a run is carried out. What it learns is in its `Recipe`."""

    output: Path
    save_every: int | None = None
    workers: int = 0
    gradient_checkpointing: bool = False
    compile: bool = False
    resume: bool = False  # even if the settings have changed

    @property
    def folder(self) -> Path:
        output = self.output.resolve()
        return output.with_name(f"{output.name}.run")

    def check_output(self) -> None:
        if is_occupied(self.output):
            raise FileExistsError(f"{self.output} exists already; training never overwrites it. Choose another output.")
        if self.output.is_dir() and not os.access(self.output, os.W_OK):  # or it would fail only at the end
            raise PermissionError(f"{self.output} is write-protected. Choose another output.")


def train(
    task: TrainingTask,
    data: PhotoDataset,
    accelerator: Accelerator,
    options: RunOptions,
    held_out: PhotoDataset | None = None,
) -> list[tuple[int, float]]:
    """Train, from the checkpoint if there is one, and write the model. Returns the held-out loss by step."""
    options.check_output()
    run = TrainingRun(task, data, held_out, accelerator, options)
    with ExitStack() as cleanup:
        run.on_main(lambda: run.claim_folder(cleanup))
        run.resume()
        run.take_steps()
        run.on_main(run.save_model)
    return run.progress.held_out_losses


class TrainingRun:
    def __init__(
        self,
        task: TrainingTask,
        data: PhotoDataset,
        held_out: PhotoDataset | None,
        accelerator: Accelerator,
        options: RunOptions,
    ) -> None:
        self.checkpoint = options.folder / "checkpoint.safetensors"
        found = Checkpoint.find(self.checkpoint)
        if found and found.progress.first_format == 1:
            task = task.with_recipe(as_in_format_one(task.recipe))
        self.task = task = as_it_began(task, found)
        self.data, self.accelerator, self.options = data, accelerator, options
        self.selection = Selection.of(data, held_out)
        recipe, examples, watched = task.recipe, self.selection.examples, self.selection.watched
        if task.tokenize and examples and not recipe.subject and not any(example.caption for example in examples):
            outcome = "CLIP names what the photos show" if recipe.paired else "the model learns nothing about prompts"
            self.say(f"Found no captions, so {outcome}. See docs/training.md.")

        settings = recipe.numbers() | {"kind": task.kind, "start": task.lineage.identity} | self.selection.digests
        del settings["batch_size"], settings["accumulation"]  # how a step is divided may change
        self.photos_a_step = recipe.batch_size * recipe.accumulation * accelerator.num_processes
        settings["photos_a_step"] = self.photos_a_step
        self.progress = found.progress_with(settings, options.resume) if found else Progress(settings)

        sampler = Sampler(recipe, task.side, task.tokenize)
        self.watched, self.watched_name = self._read(sampler, watched), "held-out"
        if not len(self.watched.photos) and not held_out:
            self.watched, self.watched_name = self._read(sampler, examples[:10]), "training"
        if not len(self.watched.photos):
            reason = next(iter(self.progress.skipped.values()), "there are none")
            raise ValueError(f"none of the {self.watched_name} photos can be read: {reason}")
        self.watched_count = len(self.watched.photos)
        if recipe.subject:
            self.say("Cutting out the subject and setting it on other backgrounds.")
        self.watched = task.begin(self.selection, self.watched, accelerator.device)
        self.feed = Feed(data, self.selection.excluded, sampler, accelerator.process_index, accelerator.num_processes)
        self.trainer = Trainer(task, accelerator, options.gradient_checkpointing, options.compile)

    def say(self, text: str) -> None:
        if self.accelerator.is_main_process:
            tqdm.write(text)

    def on_main(self, work: Callable[[], None]) -> None:
        """The other processes wait, and fail with it rather than hang."""
        failure: Exception | None = None
        if self.accelerator.is_main_process:
            try:
                work()
            except (OSError, ValueError, FloatingPointError) as error:
                failure = error
        if failure := broadcast_object_list([failure])[0]:
            raise failure

    def claim_folder(self, cleanup: ExitStack) -> None:
        folder = self.options.folder
        folder.mkdir(parents=True, exist_ok=True)
        try:
            cleanup.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout:
            raise OSError(f"another run is using {folder}") from None
        for unfinished in folder.glob(f"{SCRATCH_PREFIX}*"):  # earlier releases' drafts have no lock to go by
            shutil.rmtree(unfinished)
        self.accelerator.init_trackers("logs")
        for tracker in self.accelerator.trackers:
            cleanup.callback(tracker.finish)

    def resume(self) -> None:
        progress, steps = self.progress, self.task.recipe.max_steps
        if len(set(gather_object([progress.step]))) > 1:
            raise ValueError(f"not every machine sees {self.checkpoint}: put the output on a shared file system")
        if progress.step > steps:
            raise ValueError(f"{self.checkpoint} is at step {progress.step}, past --max-steps {steps}")
        self.say(f"Training on {self._describe_data()}: {steps:,} steps of {self.photos_a_step}.")
        self.on_main(self._show_cut_outs)
        if progress.step:
            self.say(f"Resuming from step {progress.step:,}.")
            state = load_file(self.checkpoint)
            self.trainer.load_state(state, progress.step)
            if progress.scaler:
                self.trainer.scaler.load_state_dict(progress.scaler)
        else:
            self.on_main(lambda: self._review({}))

    def take_steps(self) -> None:
        recipe, progress, device = self.task.recipe, self.progress, self.accelerator.device
        save_every = self.options.save_every or min(1000, max(25, recipe.max_steps // self.task.checkpoints))
        watch_every = 1 if device.type == "cpu" else GPU_STEPS_UNWATCHED
        lessons = self.task.lessons(self.feed, progress.cursor, progress.step, device, self.options.workers)
        unread: list[dict[str, Tensor]] = []
        hidden = None if self.accelerator.is_main_process else True  # None hides it unless on a terminal
        with tqdm(initial=progress.step, total=recipe.max_steps, unit="step", disable=hidden) as bar:
            while progress.step < recipe.max_steps:
                with self.accelerator.autocast():  # for the labellers and the DF-VQGAN
                    batches, skipped, progress.cursor = next(lessons)
                progress.skipped |= skipped
                unread.append(self.trainer.step(*batches))
                progress.step += 1
                bar.update()
                saving = progress.step % save_every == 0 or progress.step == recipe.max_steps
                if saving or len(unread) == watch_every:
                    bar.set_postfix(loss=f"{self._log(unread):.4f}", skipped=len(progress.skipped), refresh=False)
                    unread.clear()
                if saving:
                    self._save_checkpoint()

    def save_model(self) -> None:
        progress, step = self.progress, self._step_to_keep()
        losses, likenesses = dict(progress.held_out_losses), dict(progress.likenesses)
        results = f"The loss on {self._describe_watched()} went from {losses[0]:.4f} before this training to "
        results += f"{losses[step]:.4f}."
        if likenesses:
            results += (
                f" The likeness of the fills, by DINOv2, went from {likenesses[0]:.3f} to {likenesses[step]:.3f}."
            )
        if step < progress.step:
            results += f" These are the weights of step {step:,}, where it was highest."
        facts = {
            "training_data": f"{progress.step:,} steps of {self.photos_a_step} on {self._describe_data()}. "
            f"{self.task.lineage.describe(self.task.recipe)}",
            "results": results,
        }
        section = "best" if step < progress.step else "averages"
        averaged = with_weights(self.task, load_file(self.checkpoint), section, torch.device("cpu"))
        with averaged, staged(self.options.output) as draft:
            self.task.save(draft, facts)
        if progress.skipped:
            listing = self.options.folder / "skipped.txt"
            listing.write_text("".join(f"{reason}\n" for reason in progress.skipped.values()), "utf-8", "replace")
            self.say(f"Skipped {len(progress.skipped):,} unreadable photos, listed in {listing}.")
        self.say(f"Saved {self.options.output}. {results}")
        best_step, best = min(progress.held_out_losses, key=lambda entry: entry[1])
        if best < losses[step] and not likenesses:
            self.say(f"It was lowest at step {best_step:,}: try more photos, fewer steps or a lower --learning-rate.")

    def _read(self, sampler: Sampler, examples: list[Example]) -> Batch:
        batch, skipped = replace(sampler, augment=False)(examples, 0)
        self.progress.skipped |= skipped
        return batch.take(batch.readable.nonzero().flatten().tolist())

    def _show_cut_outs(self) -> None:
        if self.task.cut_outs:
            with staged(path := self.options.folder / "cut-outs.png") as draft:
                self.task.cut_outs.save(draft)
            self.say(f"Check {path}. Where it shows more or less than the subject, put a mask beside that photo.")

    def _step_to_keep(self) -> int:
        return self.progress.likest_step if self.task.recipe.keep_best else self.progress.step

    def _describe_watched(self) -> str:
        return f"{self.watched_count} {self.watched_name} photos"

    def _describe_data(self) -> str:
        count = "streamed" if self.data.count is None else f"{self.data.count - self.selection.excluded_count:,}"
        return f"{count} photos" + (f" of `{self.data.hub_id}`" if self.data.hub_id else "")

    def _log(self, unread: list[dict[str, Tensor]]) -> float:
        """Pass the latest steps to the trackers, and return the last loss."""
        for step, metrics in enumerate(unread, self.progress.step - len(unread) + 1):
            values = dict(zip(metrics, torch.stack(list(metrics.values())).tolist(), strict=True))
            self._require_finite(values, step)
            values["learning_rate"] = self.task.recipe.rate(step - 1)
            self.accelerator.log({f"train/{name}": value for name, value in values.items()}, step)
        return values["loss"]

    def _require_finite(self, values: dict[str, float], step: int) -> None:
        if not all(map(math.isfinite, values.values())):
            kept = "The last good checkpoint is kept: go on with --resume and" if self.checkpoint.exists() else "Try"
            raise FloatingPointError(f"the loss stopped being finite at step {step}. {kept} a lower --learning-rate.")

    def _save_checkpoint(self) -> None:
        state = self.trainer.state()
        for skipped in gather_object([self.progress.skipped]):
            self.progress.skipped |= skipped
        self.progress.scaler = self.trainer.scaler.state_dict()

        def check_and_save() -> None:
            device = self.accelerator.device
            with with_weights(self.task, state, "weights", device):  # no loss has seen the newest weights yet
                self._require_finite(measure(self.task, self.watched.split(1)[0], device), self.progress.step)
            self._review(state)
            save_checkpoint(self.checkpoint, state | self._earlier_best(), self.progress)

        self.on_main(check_and_save)

    def _earlier_best(self) -> dict[str, Tensor]:
        """The section "best", which is there only while the latest averages are not the ones to keep."""
        if self._step_to_keep() == self.progress.step:
            return {}
        stored = load_file(self.checkpoint)
        section = "best/" if any(key.startswith("best/") for key in stored) else "averages/"
        return {key.replace(section, "best/", 1): stored[key] for key in stored if key.startswith(section)}

    def _review(self, state: dict[str, Tensor]) -> None:
        step, device = self.progress.step, self.accelerator.device
        with with_weights(self.task, state, "averages", device):
            losses = measure(self.task, self.watched, device)
            self._require_finite(losses, step)
            sheet, likeness = look(self.task, self.watched, device)
        self.progress.held_out_losses.append((step, losses["loss"]))
        scores = f"loss {losses['loss']:.4f}"
        if likeness is not None:
            self.progress.likenesses.append((step, likeness))
            losses["likeness"], scores = likeness, f"likeness {likeness:.3f}, {scores}"
        self.say(f"Step {step:,}: {scores} on {self._describe_watched()}.")
        self.accelerator.log({f"held_out/{name}": value for name, value in losses.items()}, step)
        with staged(self.options.folder / f"samples-{step:06}.png") as draft:
            sheet.save(draft)
        for tracker in self.accelerator.trackers:
            if tracker.name == "tensorboard":
                tracker.log_images({"samples": np.asarray(sheet)[None]}, step, dataformats="NHWC")
            elif tracker.name == "wandb":
                tracker.log_images({"samples": [sheet]}, step)
