"""Teaching the decoder one subject, while it rehearses what it knew."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, cycle, islice

import numpy as np
import torch
from torch import Tensor, nn

from ...compositing import Intent
from ...models import Context, hole_loss, shrink_mask
from ...pipeline import NuwaLipInpaintPipeline
from ...pipeline.wording import Prompting
from ..feed import Cursor, Feed
from ..lessons import Lesson
from ..lineage import Lineage
from ..recipes import Recipe
from ..review import SHEET_PHOTOS, draw_sheet
from ..samples import Batch
from ..selection import Selection
from ..transformer import TransformerTask
from .cut_outs import CutOut, best_first, cut_out
from .exercises import Exercise, Picture, Studio, near_codes
from .network import SubjectNetwork, grown

MOST_PHOTOS = 30
SCENES_A_VIEW = 32  # and as many rehearsals
FROZEN_DECODER = 0.5  # the share of its layers, from the first
CONTEXT_BYTES = 2**31  # the encoders' results are kept if those of all scenes fit
HELD_OUT = "held out: "


class SubjectTask(TransformerTask):
    """Each of a step's samples is a scene with the subject, and a rehearsal whose target is the base model's answer."""

    network: SubjectNetwork
    checkpoints = 3  # a sheet takes as long as twenty steps

    def __init__(self, pipeline: NuwaLipInpaintPipeline, recipe: Recipe, lineage: Lineage) -> None:
        assert recipe.subject
        summary = f"{lineage.summary} It draws its subject for the prompt “{recipe.subject}”."
        super().__init__(pipeline, recipe, replace(lineage, summary=summary))
        self.phrase, self.prompting = recipe.subject, Prompting(**pipeline.config.prompting or {})
        if self.prompting.intent(self.phrase) is not Intent.SUBJECT:
            raise ValueError(f"the model takes “{self.phrase}” for a background: end --subject with another noun")
        self.network = SubjectNetwork(pipeline.transformer, pipeline.text_encoder, recipe).requires_grad_(False)
        model = pipeline.transformer
        for part in *model.decoder[int(FROZEN_DECODER * len(model.decoder)) :], model.norm_out, model.to_logits:
            part.requires_grad_(True)
        pipeline.register_to_config(guidance_scale=min(recipe.subject_guidance, pipeline.config.guidance_scale))
        self.exercises: list[Exercise] = []  # scenes and rehearsals in turn
        self.skipped: dict[str, str] = {}

    @property
    def small_window(self) -> int | None:
        return self.prompting.small_window

    @torch.no_grad()
    def begin(self, photos: Selection, watched: Batch, device: torch.device) -> Batch:
        own, held_out = self._cut_out(photos, device)
        views = own[: self.recipe.views]
        names = [f"{one.name} (learnt)" for one in views] + [one.name for one in (*own[len(views) :], *held_out)]
        self.cut_outs = draw_sheet({"subject": np.stack([one.portrait for one in (*own, *held_out)])}, names)

        studio = Studio(np.random.default_rng(self.recipe.seed), own, self.phrase, self.prompting.close_up or 0.25)
        scenes = SCENES_A_VIEW * len(views)
        self.pipeline.to(device)
        for number in range(scenes):
            scene = studio.scene(views[number % len(views)], self.side)
            rehearsal = studio.rehearsal(number, views, self.small_window or self.side)  # a small one costs a sixth
            self.exercises += [self._exercise(picture, scenes, device) for picture in (scene, rehearsal)]
        self.network.cpu()

        shown = [studio.scene(one, self.side) for one in islice(cycle(held_out or own), SHEET_PHOTOS - 1)]
        return Batch.join([picture.as_batch(self.labeller.tokenize) for picture in (*shown, studio.removal(self.side))])

    def lessons(self, feed: Feed, cursor: Cursor, done: int, device: torch.device, workers: int) -> Iterator[Lesson]:
        size = 2 * self.recipe.batch_size * self.recipe.accumulation
        for step in count(done):
            first, batches = (step * feed.processes + feed.rank) * size, []
            for number in range(first, first + size):
                batch = self.exercises[number % len(self.exercises)].batch
                batches.append(batch._replace(notes=[replace(batch.notes[0], number=number)]))
            yield Lesson(batches, self.skipped, cursor)

    def prepare(self, network: nn.Module, device: torch.device, checkpointing: bool, compiled: bool) -> None:
        super().prepare(network, device, checkpointing, compiled=False)  # hardly two passes have one shape

    def units(self, batch: Batch) -> Tensor:
        """Scenes, so that both losses are means."""
        return batch.seed.new_tensor(sum(note.prompt == self.phrase for note in batch.notes))

    def losses(self, network: nn.Module, batch: Batch, progress: float) -> dict[str, Tensor]:
        if not network.training:
            return {"loss": torch.stack([self._token_loss(one) * self.units(one) for one in batch.split(1)]).sum()}
        assert batch.tokens is not None
        number = batch.notes[0].number
        exercise, cell_mask = self.exercises[number % len(self.exercises)], self._cell_mask(batch)
        if exercise.subject is None:
            drift = network(exercise, batch.tokens, cell_mask)
            return {"objective": self.recipe.rehearsal_weight * drift, "loss": 0 * drift, "drift": drift}
        inputs = self._confused(batch.tokens, exercise.subject, number).where(cell_mask, batch.tokens)
        loss = network(exercise, inputs, cell_mask)
        return {"objective": loss, "loss": loss, "drift": 0 * loss}

    def _cut_out(self, photos: Selection, device: torch.device) -> tuple[list[CutOut], list[CutOut]]:
        """Those to train on, the best first, and those to measure on."""
        if len(photos.examples) > MOST_PHOTOS:
            raise ValueError(f"--subject takes at most {MOST_PHOTOS} photos: choose those that show it whole")
        aside = [replace(one, name=HELD_OUT + one.name) for one in photos.watched[: SHEET_PHOTOS - 1]]
        found, self.skipped = cut_out([*photos.trained_on, *aside], self.labeller.dino, device)
        if not (own := [one for one in found if not one.name.startswith(HELD_OUT)]):
            raise ValueError(f"no photo is left to train on: {next(iter(self.skipped.values()), 'all are held out')}")
        return best_first(own, self.labeller.dino, device), found[len(own) :]

    def _exercise(self, picture: Picture, scenes: int, device: torch.device) -> Exercise:
        """The targets are the base model's answer; in a scene, its removal on the bare background, and the subject."""
        tokenize, vqvae = self.labeller.tokenize, self.pipeline.vqvae
        batch = picture.as_batch(tokenize).to(device)
        encoding = vqvae.encode(batch.pixels, batch.mask)
        batch, cell_mask = batch._replace(tokens=encoding.tokens), encoding.cell_mask
        context = self.network.read(batch, cell_mask)
        if picture.subject is None or picture.background is None:
            exercise = Exercise(batch, self._answer(encoding.tokens, cell_mask, context))
        else:
            subject = shrink_mask(torch.from_numpy(picture.subject)[None].to(device), vqvae.cell_size)
            near, bare = grown(subject), picture._replace(photo=picture.background).as_batch(tokenize).to(device)
            inputs = torch.where(near & cell_mask, vqvae.encode(bare.pixels).tokens, encoding.tokens)
            removal = self.network.read(batch._replace(text_ids=tokenize([""]).to(device)), cell_mask)
            codes = near_codes(encoding.latents[0], vqvae.quantizer.codebook)
            exercise = Exercise(batch, codes.where(near.view(-1, 1), self._answer(inputs, cell_mask, removal)), subject)
        scene_bytes = sum(part.nbytes for part in context.keys_values) * (self.side / len(picture.photo)) ** 2
        return replace(exercise, context=context) if scenes * scene_bytes <= CONTEXT_BYTES else exercise

    def _answer(self, tokens: Tensor, cell_mask: Tensor, context: Context) -> Tensor:
        return self.pipeline.transformer.decode(tokens, cell_mask, context)[0].softmax(1)

    def _confused(self, tokens: Tensor, subject: Tensor, number: int) -> Tensor:
        """`tokens` (1, G, G) with some of the subject's out of place, and with stray copies of them beside it.

        A model that can trust the tokens before a cell learns only what follows what, and after its first slip it
        draws a second head. This one has to learn where each part belongs.
        """
        rng, side = np.random.default_rng([self.recipe.seed, number]), tokens.shape[-1]
        other = self.exercises[2 * rng.integers(len(self.exercises) // 2)].batch.tokens
        assert other is not None

        def some(cells: Tensor, most: float) -> Tensor:
            return cells & torch.from_numpy(rng.random(tokens.shape) < rng.uniform(0, most)).to(cells.device)

        near, slip = grown(subject), rng.integers(-2, 3, 2).tolist()
        shift = [int(rng.integers(-3, 4)), int(rng.choice([-1, -1, 1]) * rng.uniform(0.1, 0.35) * side)]
        strays = torch.where(some(subject.roll(shift, (1, 2)) & ~near, 1.0), tokens.roll(shift, (1, 2)), tokens)
        return torch.where(some(near, self.recipe.token_noise[0]), other.roll(slip, (1, 2)), strays)

    def _token_loss(self, batch: Batch) -> Tensor:
        batch, cell_mask = self._with_tokens(batch, self.pipeline.vqvae), self._cell_mask(batch)
        assert batch.tokens is not None
        logits = self.pipeline.transformer.decode(batch.tokens, cell_mask, self.network.read(batch, cell_mask))
        return hole_loss(logits, batch.tokens, cell_mask)
