import pytest
import torch
from accelerate.state import AcceleratorState
from training.small_runs import small_dino, small_namer, write_photos, write_pipeline

from nuwa_lip_diffusers.training.labelling import Labeller


@pytest.fixture(autouse=True)
def fresh_accelerator(request, monkeypatch):
    """accelerate keeps its settings for the whole process. Tests run on one CPU core unless they ask for CUDA."""
    if not request.node.get_closest_marker("cuda"):
        monkeypatch.setenv("ACCELERATE_USE_CPU", "1")
        monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture
def small_labellers(monkeypatch):
    """Random weights, so that nothing is downloaded."""
    monkeypatch.setattr(Labeller, "dino", small_dino())
    monkeypatch.setattr(Labeller, "namer", small_namer())


@pytest.fixture(scope="session")
def small_model(tmp_path_factory, letter_tokenizer):
    return write_pipeline(tmp_path_factory.mktemp("small") / "model", letter_tokenizer)


@pytest.fixture(scope="session")
def small_photos(tmp_path_factory):
    """20 photos and a corrupt one."""
    folder = write_photos(tmp_path_factory.mktemp("small") / "photos", 20)
    (folder / "broken.jpg").write_bytes(b"\xff\xd8 not a photo")
    return folder


@pytest.fixture(params=["vqgan", "transformer"])
def kind(request):
    return request.param
