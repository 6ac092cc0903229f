import hashlib
import json
import math
from pathlib import Path

import pytest
import torch

from nuwa_lip_diffusers.evaluation import inception
from nuwa_lip_diffusers.evaluation.inception import Inception


def seeded_weights(layout):
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for layer, shape in layout.items():
        weights[f"{layer}.conv.weight"] = torch.randn(shape, generator=generator) * (2 / math.prod(shape[1:])) ** 0.5
        for name, centre in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{layer}.bn.{name}"] = centre + (torch.rand(shape[0], generator=generator) - 0.5) / 5
    return weights


def seeded_pixels():
    return torch.randint(256, (1, 3, 200, 256), generator=torch.Generator().manual_seed(1), dtype=torch.uint8)


def test_features_match_torch_fidelity():
    expected = json.loads(Path(__file__).with_name("inception.json").read_text())
    features = Inception(seeded_weights(expected["layout"]))(seeded_pixels())
    assert features.shape == (1, 2048)
    torch.testing.assert_close(features[0, ::16], torch.tensor(expected["every_16th_feature"]), atol=1e-4, rtol=1e-4)


def test_only_the_published_file_loads(tmp_path, monkeypatch):
    path = tmp_path / "inception.pth"
    torch.save(seeded_weights({"Conv2d_1a_3x3": [32, 3, 3, 3]}), path)
    with pytest.raises(ValueError, match="not the file of weights that defines FID"):
        Inception.load(path, torch.device("cpu"))
    monkeypatch.setattr(inception, "WEIGHTS_SHA256_START", hashlib.sha256(path.read_bytes()).hexdigest()[:8])
    assert Inception.load(path, torch.device("cpu")).layers == ["Conv2d_1a_3x3"]
