"""Triton reads this variable when it is first imported, which the tests' own imports may do."""

import os

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
