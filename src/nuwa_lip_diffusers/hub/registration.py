"""Making diffusers' own loaders find a pipeline that lives outside it. It has no public way to do that."""

import json
import os
from contextlib import suppress
from functools import wraps
from types import ModuleType
from typing import Any

import diffusers
from diffusers import DiffusionPipeline
from diffusers.pipelines.pipeline_loading_utils import LOADABLE_CLASSES

from .fetching import download_options, read_text
from .import_hook import when_imported


def register_with_diffusers(pipeline_class: type[DiffusionPipeline]) -> None:
    """Let `DiffusionPipeline` and `AutoPipelineForInpainting` load ours, from the Hub too, without remote code."""
    # This also makes model_index.json name the top-level package, the one module path that never changes.
    LOADABLE_CLASSES["nuwa_lip_diffusers"] = {"ModelMixin": LOADABLE_CLASSES["diffusers"]["ModelMixin"]}
    setattr(diffusers, pipeline_class.__name__, pipeline_class)
    _join_the_auto_class(pipeline_class)
    _take_over_generic_loading(pipeline_class)


def _join_the_auto_class(pipeline_class: type[DiffusionPipeline]) -> None:
    def join(auto: ModuleType) -> None:
        auto.AUTO_INPAINT_PIPELINES_MAPPING["nuwa-lip"] = pipeline_class

    # Its module imports every pipeline that diffusers has, which only those who use it should wait for.
    when_imported("diffusers.pipelines.auto_pipeline", join)


def _take_over_generic_loading(pipeline_class: type[DiffusionPipeline]) -> None:
    """`DiffusionPipeline.from_pretrained` builds a class without calling its loader, and so would drop the licence."""
    generic = DiffusionPipeline.from_pretrained.__func__

    @wraps(generic)
    def from_pretrained(
        cls: type[DiffusionPipeline], pretrained_model_name_or_path: str | os.PathLike[str], **options: Any
    ) -> DiffusionPipeline:
        source = pretrained_model_name_or_path
        if cls is DiffusionPipeline and stored_class_name(source, options) == pipeline_class.__name__:
            return pipeline_class.from_pretrained(source, **options)
        return generic(cls, source, **options)

    DiffusionPipeline.from_pretrained = classmethod(from_pretrained)


def stored_class_name(source: str | os.PathLike[str], options: dict[str, Any]) -> str | None:
    with suppress(OSError, ValueError):  # diffusers goes on to report it
        index = read_text(os.fspath(source), "model_index.json", options.get("subfolder"), **download_options(options))
        return json.loads(index or "{}").get("_class_name")
    return None
