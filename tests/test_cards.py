"""Model cards and licence files."""

import re
import shutil
from pathlib import Path

import diffusers
import pytest
from huggingface_hub import ModelCard
from PIL import Image
from scenes import mask, photo
from stand_in_hub import TOKEN, Repo

from nuwa_lip_diffusers import STARTER, NuwaLipInpaintPipeline

load = NuwaLipInpaintPipeline.from_pretrained
TERMS = "For research only.\n"
MIT_CARD = "---\nlicense: mit\ntags:\n- mine\n---\n"


@pytest.fixture(scope="module")
def restricted(tiny, tmp_path_factory):
    """A small pipeline that is licensed as the starter is."""
    folder = tmp_path_factory.mktemp("restricted")
    card = {"license": "other", "license_name": "research", "license_link": "LICENSE"}
    NuwaLipInpaintPipeline.from_pipe(tiny, card=card).save_pretrained(folder)
    (folder / "LICENSE").write_text(TERMS)
    return load(folder)


@pytest.fixture(params=["folder", "hub"])
def save_over(request, hub, tmp_path):
    """Saves a pipeline to a place that holds `files`. Returns the place's name and its text files."""

    def save_over(pipeline, files):
        if request.param == "folder":
            for name, text in files.items():
                (tmp_path / name).write_text(text)
            pipeline.save_pretrained(tmp_path)
            return tmp_path, {path.name: path.read_text(encoding="utf-8") for path in tmp_path.glob("[LR]*")}
        repo = hub.repos.setdefault("someone/tiny", Repo(private=False))
        repo.commit({name: text.encode() for name, text in files.items()})
        pipeline.push_to_hub("someone/tiny", token=TOKEN)
        return "someone/tiny", {name: content.decode() for name, content in repo.files.items() if name[0] in "LR"}

    return save_over


@pytest.mark.slow
def test_the_card_is_complete_and_its_snippet_runs(starter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    starter.save_pretrained("it's {{ mine }}")
    card = ModelCard.load(Path("it's {{ mine }}/README.md"))
    assert (card.data.library_name, card.data.pipeline_tag) == ("diffusers", "image-to-image")
    assert card.data.license_name == "non-commercial-research" and Path("it's {{ mine }}/LICENSE").is_file()
    assert all(fact in card.text for fact in ("not the paper's", "Flickr8k", "20.0 M", "cannot draw faces", "deceive"))
    Image.fromarray(photo()).save("photo.jpg")
    Image.fromarray(mask(2)).save("mask.png")
    exec(re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1], {})
    assert Image.open("result.png").size == (96, 96)


def test_the_starters_card_is_what_its_facts_give(starter, tmp_path):
    starter.save_pretrained(tmp_path / "copy")
    shipped, written = (
        Path(folder, "README.md").read_text(encoding="utf-8") for folder in (STARTER, tmp_path / "copy")
    )
    assert shipped.replace("STARTER, ", "").replace("STARTER", "'copy'").split("<!--")[0] == written.split("<!--")[0]


@pytest.mark.slow
def test_an_edited_card_is_kept_and_an_untouched_one_renewed(tiny, tmp_path, hub):
    card = tmp_path / "first/README.md"
    tiny.save_pretrained(card.parent)
    NuwaLipInpaintPipeline.from_pipe(tiny, top_k=7).save_pretrained(card.parent)
    assert "top-k 7," in card.read_text(encoding="utf-8")

    edited = card.read_text(encoding="utf-8").replace("license: unknown", "license: cc-by-nc-4.0")
    card.write_text(edited, encoding="utf-8")
    tiny.save_pretrained(card.parent)
    load(card.parent).save_pretrained(tmp_path / "second")
    assert card.read_text(encoding="utf-8") == (tmp_path / "second/README.md").read_text(encoding="utf-8") == edited

    tiny.push_to_hub("someone/tiny", token=TOKEN)
    hub.repos["someone/tiny"].commit({"README.md": edited.encode()})
    tiny.push_to_hub("someone/tiny", token=TOKEN)
    assert hub.repos["someone/tiny"].files["README.md"].decode() == edited

    tuned = load("someone/tiny")
    tuned.mark_fine_tuned("someone/tiny", training_data="Forty cats.")
    tuned.save_pretrained(tmp_path / "tuned")
    card = ModelCard.load(tmp_path / "tuned/README.md")
    assert (card.data.license, card.data.base_model) == ("cc-by-nc-4.0", "someone/tiny") and "Forty cats." in card.text


def test_a_fine_tuned_starter_keeps_its_licence_and_credits_but_no_results(tmp_path):
    tuned = load(STARTER)
    tuned.mark_fine_tuned(None, training_data="Forty cats.")
    tuned.save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.license_name == "non-commercial-research" and (tmp_path / "LICENSE").is_file()
    assert all(fact in card.text for fact in ("Forty cats.", "Flickr8k", "None measured"))


@pytest.mark.slow
def test_a_readme_of_metadata_alone_gets_a_card_and_the_true_licence(restricted, save_over):
    for files in {"README.md": MIT_CARD}, {}:  # and again, over the first save
        card = ModelCard(save_over(restricted, files)[1]["README.md"])
        assert (card.data.license, card.data.license_name) == ("other", "research")
        assert "mine" in card.data.tags and "## Architecture" in card.text


@pytest.mark.slow
def test_weights_without_a_licence_take_the_one_that_was_chosen(tiny, save_over):
    for files in {"README.md": "---\nlicense: mit\n---\n"}, {}:
        card = ModelCard(save_over(tiny, files)[1]["README.md"])
        assert card.data.license == "mit" and "## Architecture" in card.text


@pytest.mark.slow
def test_another_models_papers_are_kept_but_do_not_label_these_weights(restricted, save_over, tmp_path_factory):
    place, files = save_over(restricted, {"README.md": MIT_CARD + "My own words.\n", "LICENSE": "MIT License"})
    card = ModelCard(files["README.md"])
    assert (card.data.license, card.data.tags, card.text) == ("other", ["mine"], "My own words.\n")
    assert (files["LICENSE"], files[card.data.license_link]) == ("MIT License", TERMS)

    copy = tmp_path_factory.mktemp("copy")
    load(place).save_pretrained(copy)
    assert (copy / ModelCard.load(copy / "README.md").data.license_link).read_text() == TERMS


def test_an_extended_licence_and_a_readme_that_names_none_are_left_alone(restricted, save_over):
    files = {"README.md": "# Notes\n", "LICENSE": TERMS + "Ask me for more.\n"}
    assert save_over(restricted, files)[1] == files


def test_a_wrong_label_from_an_earlier_push_is_not_inherited(restricted, tmp_path):
    folder = shutil.copytree(restricted.name_or_path, tmp_path / "copy")
    (folder / "README.md").write_text(MIT_CARD)
    tuned = load(folder)
    tuned.mark_fine_tuned(None)
    assert tuned.config.card["license_name"] == "research"


@pytest.mark.parametrize("content", ["Müller's model".encode("cp1252"), b"---\nlicense: [\n---\nA slip", b""])
def test_a_readme_in_any_state_stops_neither_loading_nor_saving(restricted, tmp_path, content):
    folder = shutil.copytree(restricted.name_or_path, tmp_path / "copy")
    (folder / "README.md").write_bytes(content)
    load(folder).save_pretrained(folder)
    assert (folder / "README.md").read_bytes().startswith(content or b"---\nlibrary_name: diffusers")


def test_the_licence_follows_shared_components(restricted, tmp_path):
    diffusers.AutoPipelineForInpainting.from_pipe(restricted).save_pretrained(tmp_path)
    assert (tmp_path / "LICENSE").read_text() == TERMS


def test_the_card_names_the_current_folder_and_every_default(tiny, tmp_path, monkeypatch):
    class WithAnotherDefault(NuwaLipInpaintPipeline):
        def __init__(self, vqvae, transformer, text_encoder, tokenizer, tight_window: float = 0.5, card=None):
            super().__init__(vqvae, transformer, text_encoder, tokenizer)
            self.register_to_config(tight_window=tight_window)

    monkeypatch.chdir(tmp_path)
    WithAnotherDefault(tiny.vqvae, tiny.transformer, tiny.text_encoder, tiny.tokenizer, 0.7).save_pretrained(".")
    card = Path("README.md").read_text(encoding="utf-8")
    assert f"from_pretrained({tmp_path.name!r})" in card and ", tight window 0.7.\n" in card
