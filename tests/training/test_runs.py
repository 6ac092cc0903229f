"""Whole runs: several processes, kills, checkpoints and failures."""

import shutil
import signal
from unittest import mock

import pytest
import torch
from filelock import FileLock
from PIL import Image
from safetensors.torch import load_file, save_file
from training.small_runs import (
    first_lesson,
    in_processes,
    in_two_ranks,
    new_task,
    run,
    run_until_killed,
    write_photos,
    write_pipeline,
    write_shards,
)

from nuwa_lip_diffusers import DFVQGANModel, MPS2SModel
from nuwa_lip_diffusers.training import feed, selection
from nuwa_lip_diffusers.training.trainer import Trainer

pytestmark = pytest.mark.slow
TRAINING = "nuwa_lip_diffusers.training"


def checkpoint(output):
    return load_file(f"{output}.run/checkpoint.safetensors")


def weight_files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.safetensors")}


def section(state, prefix):
    return torch.cat([state[key].flatten() for key in sorted(state) if key.startswith(prefix)])


def interrupt(*arguments, **changes):
    """Leave a checkpoint at step 2."""
    step = Trainer.step

    def step_or_stop(trainer, *batches):
        if trainer.steps_done == 2:
            raise KeyboardInterrupt
        return step(trainer, *batches)

    with mock.patch.object(Trainer, "step", step_or_stop), pytest.raises(KeyboardInterrupt):
        run(*arguments, **changes)


def assert_same_step(before, one, two):
    """One step only: over several, the optimizers magnify rounding differences."""
    assert one.keys() == two.keys()
    for key in one:
        if key.startswith(("optimizer", "buffers")):  # the moments hold the gradients
            torch.testing.assert_close(two[key], one[key], atol=1e-6, rtol=1e-4)
    # Muon rounds to bfloat16, and Adam takes a full step on the rounding noise of a gradient that should be zero.
    update = section(one, "weights") - section(before, "weights")
    assert (section(two, "weights") - section(one, "weights")).norm() < 0.05 * update.norm()


@pytest.mark.parametrize("sharded", [False, True], ids=["ddp", "fsdp"])
def test_two_processes_take_the_step_of_one_with_twice_the_batch(small_model, small_photos, tmp_path, kind, sharded):
    changes = {"max_steps": 1, "critic_from": -1.0}
    run(kind, small_model, small_photos, tmp_path / "one", batch_size=4, **changes)
    assert in_two_ranks(sharded, kind, small_model, small_photos, tmp_path / "two", batch_size=2, **changes) == [0, 0]
    first_lesson(task := new_task(kind, small_model, **changes), small_photos)
    before = {f"weights/{name}": weight for name, weight in task.network.named_parameters()}
    assert_same_step(before, checkpoint(tmp_path / "one"), checkpoint(tmp_path / "two"))


@pytest.mark.parametrize("sharded", [False, True], ids=["ddp", "fsdp"])
def test_two_processes_take_over_from_one(small_model, small_photos, tmp_path, kind, sharded):
    changes, arguments = {"max_steps": 3, "critic_from": 1.0}, (kind, small_model, small_photos, tmp_path / "two")
    run(kind, small_model, small_photos, tmp_path / "one", **changes)
    interrupt(*arguments, **changes)
    before = checkpoint(tmp_path / "two")
    assert in_two_ranks(sharded, *arguments, batch_size=1, accumulation=2, **changes) == [0, 0]
    assert_same_step(before, checkpoint(tmp_path / "one"), checkpoint(tmp_path / "two"))


def test_a_run_killed_again_and_again_ends_with_the_same_bytes(small_photos, letter_tokenizer, tmp_path, kind):
    model = write_pipeline(tmp_path / "base", letter_tokenizer, dropout=0.1)
    changes = {"max_steps": 8}  # more than one pass over the photos
    assert in_processes(run, (kind, model, small_photos, tmp_path / "calm"), **changes) == [0]
    arguments = kind, model, small_photos, tmp_path / "killed"
    for target, call in [
        (f"{TRAINING}.trainer.Trainer.step", 1),  # before any checkpoint
        (f"{TRAINING}.checkpoints.save_file", 2),  # with a checkpoint written and not yet in place
        (f"{TRAINING}.trainer.Trainer.step", 5),  # between two checkpoints
        ("diffusers.ModelMixin.save_pretrained", 1),  # half way through the finished model
    ]:
        assert in_processes(run_until_killed, (target, call, *arguments), **changes) == [-signal.SIGKILL]
        assert not (tmp_path / "killed").exists()
    assert in_processes(run, arguments, **changes) == [0]
    assert weight_files(tmp_path / "killed") == weight_files(tmp_path / "calm") != {}
    assert (tmp_path / "killed" / "README.md").read_text().count("8 steps of 4") == 1
    assert not list(tmp_path.rglob(".partial-*"))


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(small_model, small_photos, tmp_path, kind):
    arguments = kind, small_model, small_photos, tmp_path / "out"
    interrupt(*arguments)
    good = weight_files(tmp_path / "out.run")
    for save_every in 1, 2:  # found by the check before saving, and by the next step
        with pytest.raises(FloatingPointError, match="last good checkpoint is kept"):
            run(*arguments, {"resume": True, "save_every": save_every}, learning_rate=1e30)
        assert weight_files(tmp_path / "out.run") == good
        assert not (tmp_path / "out").exists()
    assert [step for step, _ in run(*arguments)] == [0, 2, 4, 6]


def test_the_averaged_weights_are_saved(small_model, small_photos, tmp_path, kind):
    run(kind, small_model, small_photos, tmp_path / "out", max_steps=1)
    model_class, part, name = {
        "vqgan": (DFVQGANModel, "vqvae", "decoder_out.weight"),
        "transformer": (MPS2SModel, "transformer", "to_logits.weight"),
    }[kind]
    before = model_class.from_pretrained(small_model / part).state_dict()[name]
    saved = model_class.from_pretrained(tmp_path / "out" / ("" if kind == "vqgan" else part)).state_dict()[name]
    latest = checkpoint(tmp_path / "out")[f"weights/{part}.{name}"]
    assert not torch.allclose(latest, before)
    torch.testing.assert_close(saved, 0.1 * before + 0.9 * latest, atol=1e-7, rtol=0)


def test_a_checkpoint_is_taken_up_only_by_its_own_run(small_model, small_photos, tmp_path):
    output = tmp_path / "out"
    interrupt("transformer", small_model, small_photos, output)
    with pytest.raises(ValueError, match="max_steps was 6, now 4"):
        run("transformer", small_model, small_photos, output, max_steps=4)
    fewer = shutil.copytree(small_photos, tmp_path / "fewer", ignore=shutil.ignore_patterns("broken*"))
    with pytest.raises(ValueError, match="data was"):
        run("transformer", small_model, fewer, output)
    with pytest.raises(ValueError, match="another model"):
        run("vqgan", small_model, small_photos, output, {"resume": True})
    with FileLock(tmp_path / "out.run" / ".lock"), pytest.raises(OSError, match="another run"):
        run("transformer", small_model, small_photos, output)
    assert run("transformer", small_model, fewer, output, {"resume": True}, max_steps=4)[-1][0] == 4
    with pytest.raises(FileExistsError):
        run("transformer", small_model, small_photos, output)


@pytest.mark.parametrize("form", ["folder", "huge folder", "shards"])
def test_other_photos_under_the_same_names_are_noticed(small_model, tmp_path, monkeypatch, form):
    monkeypatch.setattr(feed, "STREAM_HEAD", 3)
    if form == "huge folder":
        monkeypatch.setattr(selection, "HASHED_BYTES", 0)
        monkeypatch.setattr(selection, "SMALLEST_SAMPLE", 16)
    photos = write_photos(tmp_path / "photos", 6)

    def data():
        return write_shards(photos, tmp_path / "shards") if form == "shards" else photos

    moved = shutil.copytree(data(), tmp_path / "moved", copy_function=shutil.copyfile)
    interrupt("transformer", small_model, data(), tmp_path / "out")
    Image.open(photos / "05.png").rotate(180).save(photos / "05.png")
    with pytest.raises(ValueError, match="photo_contents was"):
        run("transformer", small_model, data(), tmp_path / "out")
    assert run("transformer", small_model, moved, tmp_path / "out")[-1][0] == 6


def test_a_draft_of_an_earlier_release_is_cleared_away(small_model, small_photos, tmp_path):
    (tmp_path / "out.run/.partial-model/vqvae").mkdir(parents=True)
    run("transformer", small_model, small_photos, tmp_path / "out", max_steps=1)
    assert not list(tmp_path.rglob(".partial-*"))


def test_a_checkpoint_of_another_format_is_refused(small_model, small_photos, tmp_path):
    path = tmp_path / "out.run" / "checkpoint.safetensors"
    path.parent.mkdir()
    save_file({"x": torch.zeros(1)}, path, {"format_version": "3"})
    with pytest.raises(ValueError, match="format version 3"):
        run("transformer", small_model, small_photos, tmp_path / "out")
    path.write_bytes(b"rubbish")
    with pytest.raises(ValueError, match="damaged"):
        run("transformer", small_model, small_photos, tmp_path / "out")
