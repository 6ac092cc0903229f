import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from torch import nn
from torchmetrics.functional.image import lpips as their_module

from nuwa_lip_diffusers.models import lpips

pytestmark = pytest.mark.slow


def test_lpips_is_that_of_torchmetrics(monkeypatch):
    """Their code and calibration, given VGG16's layers in place of torchvision's."""
    try:
        ours = lpips.load_lpips()
    except OSError as error:
        pytest.skip(str(error))
    monkeypatch.setattr(their_module, "_get_tv_model_features", lambda *_: nn.Sequential(*ours.features))
    first, second = torch.rand(2, 3, 3, 48, 64, generator=torch.Generator().manual_seed(0)) * 2 - 1
    torch.testing.assert_close(ours(first, second), their_module._LPIPS(net="vgg")(first, second).flatten())


def test_missing_weights_are_an_os_error(monkeypatch):
    def offline(*_):
        raise LocalEntryNotFoundError("offline")

    monkeypatch.setattr(lpips, "hf_hub_download", offline)
    with pytest.raises(OSError, match="LPIPS needs the weights"):
        lpips.load_lpips()
