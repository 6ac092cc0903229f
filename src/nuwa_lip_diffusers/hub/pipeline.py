"""Loading, saving and sharing a pipeline whose classes live outside diffusers."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any, Self

import diffusers
import torch
import transformers
from accelerate.utils import patch_environment
from diffusers import DiffusionPipeline
from diffusers.pipelines.pipeline_loading_utils import LOADABLE_CLASSES
from huggingface_hub import create_repo
from safetensors import safe_open

from ..models.base import require_same_weights
from .cards import CARD_FILE, Provenance, read_text

_DOWNLOAD_OPTIONS = ("revision", "cache_dir", "token", "local_files_only")


def register_with_diffusers(pipeline_class: type) -> None:
    """Let `DiffusionPipeline` and `AutoPipelineForInpainting` load ours, from the Hub too, without remote code."""
    # This also makes model_index.json name the top-level package, the one module path that never changes.
    LOADABLE_CLASSES["nuwa_lip_diffusers"] = {"ModelMixin": LOADABLE_CLASSES["diffusers"]["ModelMixin"]}
    setattr(diffusers, pipeline_class.__name__, pipeline_class)
    # The auto class imports every pipeline, and some warn that torchvision is missing, which ours does not need.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    from diffusers.pipelines.auto_pipeline import AUTO_INPAINT_PIPELINES_MAPPING

    transformers.logging.set_verbosity(verbosity)
    AUTO_INPAINT_PIPELINES_MAPPING["nuwa-lip"] = pipeline_class


def folder_or_repo_id(source: str | os.PathLike[str]) -> str:
    """diffusers would look for a mistyped path on the Hub, and then blame the connection."""
    name = os.fspath(source)
    if not Path(name).is_dir() and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise FileNotFoundError(f"{name} is neither a folder nor a Hub repo id such as owner/name.")
    return name


class HubPipeline(DiffusionPipeline):
    """The part of `NuwaLipInpaintPipeline` that deals with stored pipelines."""

    provenance = Provenance()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **options: Any) -> Self:
        """Load as diffusers does. `dtype` may be a name, and `variant="fp16"` falls back on the plain weights."""
        name = folder_or_repo_id(pretrained_model_name_or_path)
        _read_dtype(options, torch.float32)
        # On a GPU, transformers would otherwise fetch native code from the Hub for CLIP's activation, and fail offline.
        with patch_environment(use_hub_kernels=os.environ.get("USE_HUB_KERNELS", "NO")):
            try:
                pipeline = super().from_pretrained(name, **options)
            except ValueError as error:
                if "`variant=fp16`, but no such" not in str(error):
                    raise
                pipeline = super().from_pretrained(name, **options | {"variant": None})
        download = {key: options[key] for key in _DOWNLOAD_OPTIONS if key in options}
        pipeline.provenance = Provenance.read(name, **download)
        return pipeline

    @classmethod
    def from_pipe(cls, pipeline: DiffusionPipeline, **options: Any) -> Self:
        """Share `pipeline`'s components. They keep their dtype, where diffusers would turn them all to float32."""
        _read_dtype(options, pipeline.dtype)
        shared = super().from_pipe(pipeline, **options)
        shared.provenance = getattr(pipeline, "provenance", Provenance())
        return shared

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], *args: Any, push_to_hub: bool = False, **options: Any
    ) -> str | None:
        """Save as diffusers does, with a model card; one that someone has edited is kept. Returns the commit's URL."""
        folder = Path(save_directory)
        if push_to_hub:
            repo_id = options.pop("repo_id", folder.name)
            upload = {key: options.pop(key) for key in ("commit_message", "create_pr") if key in options}
            token = options.pop("token", None)
            repo_id = create_repo(repo_id, private=options.pop("private", None), token=token, exist_ok=True).repo_id
        super().save_pretrained(str(folder), *args, **options)

        earlier_cards = [read_text(str(folder), CARD_FILE)]
        if push_to_hub:
            earlier_cards.append(read_text(repo_id, CARD_FILE, token=token))
        self.provenance.write(self, folder, repo_id if push_to_hub else folder.name, earlier_cards)
        return self._upload_folder(folder, repo_id, token=token, **upload) if push_to_hub else None

    def push_to_hub(self, repo_id: str, **options: Any) -> str | None:
        """Upload the pipeline with its model card. The options are those of `save_pretrained`."""
        with tempfile.TemporaryDirectory() as folder:
            return self.save_pretrained(folder, push_to_hub=True, repo_id=repo_id, **options)

    def mark_fine_tuned(self, base_model: str | None, **facts: str) -> None:
        """Make the card describe new weights: it inherits the licence and the training data, and no results.

        `facts` are Markdown: `summary`, `training_data`, `results`, `limits`.
        """
        self.register_to_config(card=self.provenance.derive(self.config.card, base_model, facts))
        self.provenance = Provenance(license_text=self.provenance.license_text)

    def enable_xformers_memory_efficient_attention(self, attention_op: Any = None) -> None:
        """Nothing to do: PyTorch's fused attention is always on."""

    def _check_components(self) -> None:
        if self.safety_checker is not None and self.feature_extractor is None:
            raise ValueError("A safety_checker needs a feature_extractor.")
        if self.vqvae is None or self.transformer is None:  # loaded for `encode_prompt` alone
            return
        vqvae, transformer = self.vqvae.config, self.transformer.config
        if len({vqvae.codebook_id, transformer.codebook_id} - {None}) > 1:
            raise ValueError(
                f"The transformer was trained on the tokens of DF-VQGAN {transformer.codebook_id}, but the vqvae is "
                f"{vqvae.codebook_id}, whose tokens mean other things. Train a transformer for it."
            )
        expected = (transformer.codebook_size, transformer.image_size // transformer.grid_size)
        if (found := (vqvae.codebook_size, self.vqvae.cell_size)) != expected:
            raise ValueError(f"The transformer needs (codes, pixels a cell) = {expected}, but the vqvae has {found}.")

    def _check_loaded_weights(self) -> None:
        """transformers only warns of a missing weight, and leaves a random one in its place."""
        for model in (part for part in (self.text_encoder, self.clip) if part is not None):
            folder = Path(model.name_or_path)
            if folder.name and (folder.parent / self.config_name).is_file():
                stored = {key for file in folder.glob("*.safetensors") for key in safe_open(file, "pt").keys()}  # noqa: SIM118
                with torch.device("meta"):
                    expected = type(getattr(model, "_orig_mod", model))(model.config).state_dict().keys()
                if stored:
                    require_same_weights(str(folder), expected - stored, stored - expected)


def named_dtype(name: str) -> torch.dtype:
    dtype = getattr(torch, name.removeprefix("torch."), None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"Give a dtype such as 'float16', not {name!r}.")
    return dtype


def _read_dtype(options: dict[str, Any], default: torch.dtype) -> None:
    """Leave one real `dtype` in `options`: diffusers takes a name for float32, and transformers None for the file's."""
    given = [dtype for key in ("dtype", "torch_dtype") if (dtype := options.pop(key, None)) is not None]
    dtypes = [named_dtype(dtype) if isinstance(dtype, str) else dtype for dtype in given]
    if not all(isinstance(dtype, torch.dtype | dict) and dtype == dtypes[0] for dtype in dtypes):
        raise ValueError(f"Give one dtype, such as torch.float16 or 'float16', not {' and '.join(map(repr, given))}.")
    options["dtype"] = dtypes[0] if dtypes else default
