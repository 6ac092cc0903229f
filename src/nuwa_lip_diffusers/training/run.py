"""A whole run: steps, reviews and checkpoints, then the finished model.

The output appears only when it is finished. Until then everything is in `OUTPUT.run` beside it, so that sharing the
model shares no checkpoint and no sheet of the training photos.
"""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list, gather_object
from filelock import FileLock, Timeout
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor
from tqdm import tqdm

from ..data import Example, PhotoDataset
from ..files import SCRATCH_PREFIX, is_occupied, staged
from .checkpoints import Checkpoint, Progress, save_checkpoint
from .feed import Feed, Step
from .first_starter import as_it_began
from .review import draw_sheet, measure, with_weights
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
        self.task = task = as_it_began(task, found)
        self.data, self.accelerator, self.options = data, accelerator, options
        self.selection = Selection.of(data, held_out)
        recipe, examples, watched = task.recipe, self.selection.examples, self.selection.watched
        if task.tokenize and examples and not any(example.caption for example in examples):
            self.say("Found no captions, so the model learns nothing about prompts. See docs/training.md.")

        settings = asdict(recipe) | {"kind": task.kind, "start": task.lineage.identity} | self.selection.digests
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
        save_every = self.options.save_every or min(1000, max(25, recipe.max_steps // 4))
        watch_every = 1 if device.type == "cpu" else GPU_STEPS_UNWATCHED
        steps: Iterator[Step] = self.feed.steps(progress.cursor, self.options.workers, device.type == "cuda")
        unread: list[dict[str, Tensor]] = []
        hidden = None if self.accelerator.is_main_process else True  # None hides it unless on a terminal
        with tqdm(initial=progress.step, total=recipe.max_steps, unit="step", disable=hidden) as bar:
            while progress.step < recipe.max_steps:
                batch, skipped, progress.cursor = next(steps)
                progress.skipped |= skipped
                unread.append(self.trainer.step(batch))
                progress.step += 1
                bar.update()
                saving = progress.step % save_every == 0 or progress.step == recipe.max_steps
                if saving or len(unread) == watch_every:
                    bar.set_postfix(loss=f"{self._log(unread):.4f}", skipped=len(progress.skipped), refresh=False)
                    unread.clear()
                if saving:
                    self._save_checkpoint()

    def save_model(self) -> None:
        progress = self.progress
        (_, before), (_, after) = progress.held_out_losses[0], progress.held_out_losses[-1]
        facts = {
            "training_data": f"{progress.step:,} steps of {self.photos_a_step} on {self._describe_data()}.",
            "results": f"The loss on {len(self.watched.photos)} {self.watched_name} photos went from {before:.4f} "
            f"before this training to {after:.4f}.",
        }
        averaged = with_weights(self.task, load_file(self.checkpoint), "averages", torch.device("cpu"))
        with averaged, staged(self.options.output) as draft:
            self.task.save(draft, facts)
        if progress.skipped:
            listing = self.options.folder / "skipped.txt"
            listing.write_text("".join(f"{reason}\n" for reason in progress.skipped.values()), "utf-8", "replace")
            self.say(f"Skipped {len(progress.skipped):,} unreadable photos, listed in {listing}.")
        self.say(f"Saved {self.options.output}. {facts['results']}")
        best_step, best = min(progress.held_out_losses, key=lambda entry: entry[1])
        if best < after:
            self.say(f"It was lowest at step {best_step:,}: try more photos, fewer steps or a lower --learning-rate.")

    def _read(self, sampler: Sampler, examples: list[Example]) -> Batch:
        batch, skipped = replace(sampler, augment=False)(examples, 0)
        self.progress.skipped |= skipped
        return Batch(*(part[batch.readable] for part in batch))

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
            save_checkpoint(self.checkpoint, state, self.progress)

        self.on_main(check_and_save)

    def _review(self, state: dict[str, Tensor]) -> None:
        step, device = self.progress.step, self.accelerator.device
        with with_weights(self.task, state, "averages", device):
            losses = measure(self.task, self.watched, device)
            self._require_finite(losses, step)
            sheet = draw_sheet(self.task, self.watched, device)
        self.progress.held_out_losses.append((step, losses["loss"]))
        self.say(f"Step {step:,}: loss {losses['loss']:.4f} on {len(self.watched.photos)} {self.watched_name} photos.")
        self.accelerator.log({f"held_out/{name}": value for name, value in losses.items()}, step)
        with staged(self.options.folder / f"samples-{step:06}.png") as draft:
            Image.fromarray(sheet).save(draft)
        for tracker in self.accelerator.trackers:
            if tracker.name == "tensorboard":
                tracker.log_images({"samples": sheet[None]}, step, dataformats="NHWC")
            elif tracker.name == "wandb":
                tracker.log_images({"samples": [sheet]}, step)
