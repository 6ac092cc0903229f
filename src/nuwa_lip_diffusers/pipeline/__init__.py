"""The call: its arguments, the models' turns, and the form of its result."""

from .inpaint import NuwaLipInpaintPipeline, NuwaLipPipelineOutput

__all__ = ["NuwaLipInpaintPipeline", "NuwaLipPipelineOutput"]
