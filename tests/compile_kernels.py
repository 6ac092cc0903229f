"""Compile a pass's kernels for a GPU that is not there, and print facts about each as JSON.

It is a program of its own because Triton's interpreter, which the other tests use, cannot be switched off again.
"""

import json
import sys
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from nuwa_lip_diffusers import MPS2SModel
from nuwa_lip_diffusers.sampling import Draft, SamplingOptions
from nuwa_lip_diffusers.sampling.cuda import fused
from nuwa_lip_diffusers.sampling.kernels import overlap, tiles


@torch.no_grad()
def compile_passes(capability, shared_memory, dtype):
    compiled, launch = {}, JITFunction.run

    def compile_only(kernel, *arguments, warmup, **options):
        result = launch(kernel, *arguments, warmup=True, **options)
        compiled[result.hash] = result

    driver = mock.Mock(get_current_device=lambda: 0, get_current_target=lambda: GPUTarget("cuda", capability, 32))
    triton.runtime.driver.set_active(driver)
    overlap.launch_options(torch.device("cpu")).update(EARLY=capability >= 90, launch_pdl=capability >= 90)
    with mock.patch.object(JITFunction, "run", compile_only), mock.patch.object(tiles, "_shared_memory") as limit:
        limit.return_value = shared_memory
        for dim, texts, widths in ((256, 2, [64]), (1280, 1, [1, 16, 128])):
            layers = {"token_encoder_layers": 0, "patch_encoder_layers": 0, "decoder_layers": 2}
            model = MPS2SModel(dim=dim, feed_forward_dim=4 * dim, **layers).eval().to(dtype)
            tokens = torch.zeros(1, 32, 32, dtype=torch.long)
            pixels, states = torch.zeros(1, 3, 256, 256, dtype=dtype), torch.zeros(1, texts, 77, 512, dtype=dtype)
            context = model.encode(tokens, tokens == 0, pixels, states)
            draft = Draft.start(
                model, context, tokens, tokens == 0, torch.zeros(1, 1024, 8192), SamplingOptions(128, 1, 2)
            )
            inputs = model(tokens.repeat(texts, 1, 1) == 0, context, stage="slot_inputs")
            for width in widths:
                fused.advance(model, draft, inputs, width)
    return compiled.values()


if __name__ == "__main__":
    kernels = compile_passes(int(sys.argv[1]), int(sys.argv[2]), getattr(torch, sys.argv[3]))
    print(json.dumps([{"name": each.name, "shared": each.metadata.shared, "ptx": each.asm["ptx"]} for each in kernels]))
