"""The losses, their gradients and the optimizer. All weights here are random."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from training.small_runs import first_crops, first_lesson, new_task

from nuwa_lip_diffusers.training import choose_recipe, start_transformer
from nuwa_lip_diffusers.training.codebook import CodebookLearner
from nuwa_lip_diffusers.training.critic import hinge_loss
from nuwa_lip_diffusers.training.optimizers import Muon
from nuwa_lip_diffusers.training.review import measure
from nuwa_lip_diffusers.training.samples import Batch
from nuwa_lip_diffusers.training.trainer import Trainer, new_accelerator

pytestmark = pytest.mark.slow


def gradients(task, *batches, **options):
    trainer = Trainer(task, new_accelerator("no"), **options)
    trainer.steps_done = task.recipe.max_steps - 1
    trainer._backward(*batches)
    return {name: weight.grad for name, weight in trainer.weights.items()}


@pytest.mark.parametrize("name", ["box", "strokes", "large"])
def test_training_loss_is_the_reference_loss(tiny_folder, name):
    case = load_file(Path(__file__).parents[1] / "reference" / f"{name}.safetensors")
    parts = case["image"], case["mask"] > 0, case["text_ids"], torch.tensor(0), torch.tensor(True)
    task = start_transformer(choose_recipe("transformer", "paper"), "paper", str(tiny_folder))
    trainer = Trainer(task, new_accelerator("no"))
    for module in trainer.network.modules():  # the reference was computed without dropout
        if "dropout" in vars(module):
            module.dropout = 0.0
    loss = trainer.step(Batch(*(part[None] for part in parts)))["loss"]
    assert loss.item() == pytest.approx(case["loss"].item(), abs=2e-4)


@pytest.mark.parametrize(("kind", "share_left"), [("transformer", 0.05), ("vqgan", 0.25)])
def test_overfits_one_batch(small_model, small_photos, kind, share_left):
    task = new_task(kind, small_model, max_steps=100, batch_size=2, learning_rate=0.02, token_noise=(0, 0))
    lesson, trainer = first_lesson(task, small_photos, 2), Trainer(task, new_accelerator("no"))
    first, *_, last = [trainer.step(*lesson) for _ in range(100)]
    assert last["loss"] < share_left * first["loss"]
    if kind == "transformer":
        assert all(last[name] < 0.5 * first[name] for name in ("decoder_features", "hint_features"))


@pytest.mark.parametrize("judge_pasted", [False, True])
def test_one_backward_pass_gives_the_gradients_of_the_textbook_vqgan(small_model, small_photos, judge_pasted):
    task = new_task("vqgan", small_model, judge_pasted=judge_pasted)
    batch, network, recipe = first_crops(task, small_photos), task.network, task.recipe
    batch = batch._replace(seed=torch.tensor([0, 1023, 0, 1023]))
    found = gradients(task, batch)

    plain = torch.tensor([True, False, True, False])
    decoded, commitment = network.reconstruct(batch, plain)
    photos = batch.pixels
    judged = torch.where((batch.mask | plain[:, None, None])[:, None], decoded, photos) if judge_pasted else decoded
    reconstruction = (decoded - photos).abs().mean() + task.lpips(judged, photos).mean()
    adversarial = -network.critic(judged).mean()
    last = network.vqvae.decoder_out.weight
    pulls = [torch.autograd.grad(loss, last, retain_graph=True)[0].norm() for loss in (reconstruction, adversarial)]
    total = reconstruction + 0.25 * commitment.mean() + recipe.critic_weight * pulls[0] / pulls[1] * adversarial
    total.backward(inputs=list(network.vqvae.parameters()))
    hinge_loss(network.critic(photos), network.critic(judged.detach())).mean().backward()
    torch.testing.assert_close(found, {name: w.grad for name, w in network.named_parameters()}, atol=1e-5, rtol=1e-3)


def test_unconnected_samples_see_only_their_tokens(small_model, small_photos):
    task = new_task("vqgan", small_model)
    batch, vqvae = first_crops(task, small_photos, 2), task.network.vqvae
    decoded, _ = task.network.reconstruct(batch, torch.tensor([True, False]))
    encoding = vqvae.encode(batch.pixels, batch.mask)
    torch.testing.assert_close(decoded[0], vqvae.decode(encoding.tokens)[0], atol=1e-4, rtol=0)
    torch.testing.assert_close(decoded[1], vqvae.decode(encoding.tokens, encoding)[1], atol=1e-4, rtol=0)


def test_checkpointing_and_compiling_keep_the_gradients(small_model, small_photos, kind, monkeypatch):
    task = new_task(kind, small_model)
    batch = first_lesson(task, small_photos)[0]
    expected = gradients(task, batch)
    torch.testing.assert_close(gradients(task, batch, checkpointing=True), expected)
    with torch.compiler.set_stance(force_backend="aot_eager"):  # traces as Inductor does, and builds no kernels
        torch.testing.assert_close(gradients(task, batch, compiled=True), expected, atol=1e-5, rtol=1e-3)


def test_a_corrupt_photo_counts_for_nothing(small_model, small_photos, kind):
    task = new_task(kind, small_model, batch_size=21)
    lesson, without = (first_lesson(task, small_photos, count) for count in (21, 20))
    assert sum((~batch.readable).sum() for batch in lesson) == 1
    torch.testing.assert_close(gradients(task, *lesson), gradients(task, *without), atol=1e-5, rtol=1e-3)


def test_accumulation_gives_the_gradient_of_one_large_batch(small_model, small_photos, kind):
    whole, parts = (new_task(kind, small_model, batch_size=size, critic_from=1.0) for size in (4, 1))
    found, expected = (gradients(task, *first_lesson(task, small_photos)) for task in (parts, whole))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    "precision", ["bf16", *(pytest.param(name, marks=pytest.mark.cuda, id=f"cuda-{name}") for name in ("bf16", "fp16"))]
)
def test_mixed_precision_learns(small_model, small_photos, kind, precision):
    task, accelerator = new_task(kind, small_model, max_steps=16, learning_rate=0.01), new_accelerator(precision)
    batch = first_lesson(task, small_photos)[-1]
    task.network.eval()
    exact = measure(task, batch, torch.device("cpu"))["loss"]  # first: the trainer moves the task's frozen parts
    trainer = Trainer(task, accelerator, compiled=accelerator.device.type == "cuda")
    losses = [trainer.step(batch)["loss"].item() for _ in range(16)]
    assert losses[0] == pytest.approx(exact, rel=0.05)
    assert losses[-1] < 0.9 * losses[0]
    assert {weight.dtype for weight in trainer.weights.values()} == {torch.float32}


def test_an_overflow_in_one_weight_skips_the_whole_step(small_model, small_photos):
    task = new_task("transformer", small_model)
    lesson, trainer = first_lesson(task, small_photos), Trainer(task, new_accelerator("no"))
    trainer.scaler = torch.amp.GradScaler("cpu", init_scale=8)
    trainer.network.transformer.to_logits.bias.register_hook(lambda gradient: gradient * torch.nan)
    metrics = trainer.step(*lesson)
    assert all(value.isfinite() for value in metrics.values()) and trainer.scaler.get_scale() == 4
    torch.testing.assert_close(trainer.network.state_dict(), task.network.state_dict(), atol=0, rtol=0)


def test_token_noise_stays_in_the_hole_and_falls(small_model):
    task = new_task("transformer", small_model)
    tokens, cell_mask = torch.full((512, 8, 8), -1), (torch.arange(64) < 32).view(8, 8).expand(512, 8, 8)
    seed = torch.randint(2**31, (512,), generator=torch.Generator().manual_seed(0))
    for progress, most in (0, 0.15), (1, 0.05):
        noisy = task._with_noise(tokens, cell_mask, seed, progress)
        assert (noisy[~cell_mask] == -1).all()
        assert (noisy[cell_mask] >= 0).float().mean() == pytest.approx(most / 2, rel=0.15)
        assert noisy.unique().tolist() == list(range(-1, 32))


def test_muon_is_that_of_torch():
    torch.manual_seed(0)
    shapes = (24, 8), (24, 8), (8, 36), (8, 4, 3, 3)
    ours = [torch.zeros(shape) for shape in shapes]
    theirs = [weight.flatten(1).clone() for weight in ours]
    optimizers = Muon(ours, 0.1, 0.5), torch.optim.Muon(theirs, 0.1, 0.5, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    for one, other in zip(ours, theirs, strict=True):
        assert (one.flatten(1) - other).norm() < 0.03 * other.norm()  # theirs works in bfloat16


@pytest.mark.parametrize("revive", [False, True])
def test_codes_follow_their_latents_and_dead_ones_are_revived(revive):
    centres = torch.tensor([[-1.0], [1.0]])
    latents, codebook = centres.repeat(2, 1).view(1, 1, 2, 2), torch.tensor([[0.5], [100.0]])
    learner = CodebookLearner(2, trained=True)
    for step in range(500):
        tokens = (latents.view(1, 2, 2, 1) - codebook.T).abs().argmin(-1)
        learner.observe(latents, tokens, torch.tensor([True]))
        learner.update(codebook, revive, torch.Generator().manual_seed(step))
    expected = centres if revive else torch.tensor([[0.0], [100.0]])
    torch.testing.assert_close(codebook.sort(0).values, expected, atol=0.01, rtol=0)


def test_the_starter_schedule_is_the_published_one():
    rate = choose_recipe("transformer", "starter").rate
    assert [rate(step) for step in (0, 149, 3600, 12000)] == pytest.approx([1.7e-3 / 150, 1.7e-3, 1.7e-3, 2.55e-5])
