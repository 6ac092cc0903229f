import gc
import string
from dataclasses import replace

import numpy as np
import pytest
import torch
from convert_checkpoint import convert
from PIL import Image
from scenes import REFERENCE
from scipy import ndimage
from seeded_checkpoint import write_checkpoint
from stand_in_hub import stand_in_hub
from transformers import CLIPTokenizer

from nuwa_lip_diffusers import STARTER, NuwaLipInpaintPipeline
from nuwa_lip_diffusers.sampling.cuda import graphs, replay_check


def pytest_collection_finish():
    gc.freeze()  # or every later collection would search the libraries' million objects


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


def quiet(pipeline):
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@pytest.fixture(scope="session")
def seeded_checkpoint(tmp_path_factory):
    """An MP-S2S file in the authors' format: 96 px, random weights."""
    path = tmp_path_factory.mktemp("seeded") / "mps2s.pth"
    write_checkpoint(REFERENCE / "small_mps2s.json", path)
    return path


@pytest.fixture(scope="session")
def letter_tokenizer(tmp_path_factory):
    """The folder of a tokenizer that spells words out, with the seeded checkpoint's 300 pieces."""
    pieces = [letter + end for end in ("", "</w>") for letter in string.printable.strip()]
    pieces += [f"<unused{index}>" for index in range(298 - len(pieces))] + ["<|startoftext|>", "<|endoftext|>"]
    folder = tmp_path_factory.mktemp("tokenizer")
    CLIPTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, merges=[]).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory, seeded_checkpoint, letter_tokenizer):
    """The seeded checkpoint, converted. Like the published one it has a CLIP and draws two candidates."""
    folder = tmp_path_factory.mktemp("converted") / "tiny"
    convert(seeded_checkpoint, folder, letter_tokenizer)
    return folder


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    """Shared by all tests: load `tiny_folder` afresh to change anything."""
    return quiet(NuwaLipInpaintPipeline.from_pretrained(tiny_folder))


@pytest.fixture(scope="session")
def starter():
    return quiet(NuwaLipInpaintPipeline.from_pretrained(STARTER))


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    with stand_in_hub(monkeypatch, tmp_path_factory.mktemp("hub")) as server:
        yield server


@pytest.fixture
def replayed_on_cpu(monkeypatch):
    """The graph path's bookkeeping, with a recorded closure in place of the CUDA graph. Lists the captures."""
    captures = []

    def run_and_capture(step, device, pool=None):
        captures.append(step)
        step()
        return step

    def switch_on(kernels=False):
        monkeypatch.setattr(graphs, "can_replay", lambda device: True)
        monkeypatch.setattr(replay_check, "kernels_run_on", lambda device: kernels)
        monkeypatch.setattr(graphs, "run_and_capture", run_and_capture)
        monkeypatch.setattr(graphs, "_graphs", {})
        monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)
        return captures

    return switch_on


@pytest.fixture
def lean_interpreter(monkeypatch):
    """Spares Triton's interpreter two chores that take most of its time and change nothing."""
    from triton.runtime import interpreter

    patch_language, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once_a_launch(function):  # it would do so again for each call within a kernel
        if function.__module__ in patched:
            return None
        patched.add(function.__module__)
        return patch_language(function)

    def launch_afresh(*arguments, **options):
        patched.clear()
        return launch(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once_a_launch)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
    builder = interpreter.interpreter_builder  # it repeats sums in 64 bits, for an assertion that only `debug` makes
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=builder.options.debug))


@pytest.fixture
def rgb():
    """A textured picture, uint8 (48, 64, 3)."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(48, 64, 3)), (1, 1, 0))
    return (128 + 150 * noise).clip(0, 255).astype(np.uint8)


@pytest.fixture
def picture(rgb):
    return Image.fromarray(rgb)


@pytest.fixture
def hole():
    """Not symmetric in any way, so that a turned or mirrored copy differs."""
    hole = np.zeros((48, 64), bool)
    hole[9:30, 11:27] = hole[22:30, 27:43] = True
    return hole
