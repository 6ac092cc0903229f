"""Settings that libraries read when they are first imported, which the tests' own imports may do."""

import os

if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // int(workers))))

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
