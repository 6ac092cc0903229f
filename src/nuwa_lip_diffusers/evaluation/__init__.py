"""Measuring picture quality: the same photos, masks and prompts for every method, one table and one page."""

from .autoencoder import autoencoder_methods
from .cases import Protocol
from .methods import Method, model_methods, pipeline_method
from .report import Report
from .runner import evaluate

__all__ = ["Method", "Protocol", "Report", "autoencoder_methods", "evaluate", "model_methods", "pipeline_method"]
