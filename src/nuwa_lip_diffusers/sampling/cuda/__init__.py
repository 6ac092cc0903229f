"""Running passes on CUDA without Python in between: as graphs, and on our kernels."""
