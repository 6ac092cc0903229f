"""What a save leaves in its folder, when it works and when it fails."""

import os
import shutil
import stat

import pytest
import torch
from diffusers.hooks import apply_group_offloading
from full_disk import nearly_full_disk
from scenes import tokens_of

from nuwa_lip_diffusers import MPS2SModel, NuwaLipInpaintPipeline

load = NuwaLipInpaintPipeline.from_pretrained
LORA = {"text_projection.lora_A.weight": torch.ones(200_000)}


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def changed(tiny_folder):
    """Every file of it differs from `tiny_folder`'s."""
    pipeline = load(tiny_folder, dtype=torch.float16, top_k=7)
    pipeline.transformer.register_to_config(dropout=0.5)
    return pipeline


@pytest.fixture(params=["pipeline", "model", "lora"])
def save(request, changed):
    return {
        "pipeline": changed.save_pretrained,
        "model": lambda folder: changed.transformer.save_pretrained(folder / "transformer"),
        "lora": lambda folder: changed.save_lora_weights(folder, LORA),
    }[request.param]


@pytest.mark.parametrize("over_a_pipeline", [False, True])
def test_a_full_disk_changes_no_file(save, tiny_folder, tmp_path, over_a_pipeline):
    folder = shutil.copytree(tiny_folder, tmp_path / "out") if over_a_pipeline else tmp_path
    before = contents(tmp_path)
    with nearly_full_disk(500_000), pytest.raises(OSError, match="too large"):
        save(folder)
    assert contents(tmp_path) == before


def test_an_interruption_among_the_renames_is_undone(changed, tiny_folder, tmp_path, monkeypatch):
    folder, move = shutil.copytree(tiny_folder, tmp_path / "out"), shutil.move

    def move_or_stop(source, target):
        if f"{os.sep}new{os.sep}" in str(source) and target.parent.name == "vqvae":
            raise KeyboardInterrupt
        return move(source, target)

    monkeypatch.setattr(shutil, "move", move_or_stop)
    with pytest.raises(KeyboardInterrupt):
        changed.save_pretrained(folder)
    assert contents(folder) == contents(tiny_folder)


def test_new_files_get_the_umasks_mode_and_replaced_ones_keep_theirs(save, tmp_path):
    def modes():
        return {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*") if path.is_file()}

    earlier = os.umask(0o027)
    try:
        save(tmp_path)
        assert modes() == {0o640}
        for path in tmp_path.rglob("*.*"):
            path.chmod(0o604)
        save(tmp_path)
        assert modes() == {0o604}
    finally:
        os.umask(earlier)


def test_saving_over_keeps_other_files_and_variants_but_no_stale_shard(tiny, changed, tmp_path):
    tiny.save_pretrained(tmp_path, max_shard_size="500KB")
    tiny.save_pretrained(tmp_path, max_shard_size="500KB", variant="exact")
    (tmp_path / "transformer/notes.txt").write_text("mine")
    changed.save_pretrained(tmp_path)
    weight = tiny.transformer.start_embedding
    assert torch.equal(load(tmp_path).transformer.start_embedding, weight.half().float())
    assert torch.equal(load(tmp_path, variant="exact").transformer.start_embedding, weight)
    assert (tmp_path / "transformer/notes.txt").read_text() == "mine"
    assert all("exact" in path.name for path in tmp_path.rglob("*-of-*"))


def test_a_linked_file_is_replaced_and_not_written_through(changed, tiny_folder, tmp_path):
    """The Hub's cache holds pipelines as links."""
    original = shutil.copytree(tiny_folder, tmp_path / "original")
    changed.save_pretrained(shutil.copytree(original, tmp_path / "links", copy_function=os.symlink))
    assert contents(original) == contents(tiny_folder) and load(tmp_path / "links").config.top_k == 7


def test_no_file_tells_where_the_model_was_loaded_from(tiny, tiny_folder, tmp_path):
    tiny.save_pretrained(tmp_path)
    assert not [name for name, content in contents(tmp_path).items() if content and bytes(tiny_folder) in content]


def test_a_pipeline_without_a_text_encoder_is_saved_with_its_card(tiny, tiny_folder, tmp_path):
    load(tiny_folder, text_encoder=None, tokenizer=None).save_pretrained(tmp_path)
    loaded = load(tmp_path, text_encoder=tiny.text_encoder, tokenizer=tiny.tokenizer)
    assert torch.equal(tokens_of(loaded), tokens_of(tiny))
    assert "| MP-S2S |" in (tmp_path / "README.md").read_text(encoding="utf-8")


def test_weights_that_are_offloaded_to_disk_are_not_saved_as_noise(tiny_folder, tmp_path):
    model = MPS2SModel.from_pretrained(tiny_folder / "transformer")
    apply_group_offloading(model, "cpu", offload_type="leaf_level", offload_to_disk_path=str(tmp_path / "disk"))
    with pytest.raises(ValueError, match="Offloading"):
        model.save_pretrained(tmp_path / "out")


def test_a_file_in_the_folders_place_is_an_error(tiny, tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(NotADirectoryError):
        tiny.transformer.save_pretrained(tmp_path / "out")
