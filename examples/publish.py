"""Publish a pipeline folder as a private Hub repo, after `hf auth login`: python examples/publish.py FOLDER REPO_ID"""

import sys

import torch

from nuwa_lip_diffusers import NuwaLipInpaintPipeline

folder, repo_id = sys.argv[1:]
pipe = NuwaLipInpaintPipeline.from_pretrained(folder, dtype=torch.float16)  # half the download
print(pipe.push_to_hub(repo_id, private=True))  # with its model card and licence

NuwaLipInpaintPipeline.from_pretrained(repo_id)  # as anyone with access will load it
