"""Loading, saving and sharing a pipeline whose classes live outside diffusers."""

import inspect
import os
import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from accelerate.utils import patch_environment
from diffusers import DiffusionPipeline
from huggingface_hub import create_repo, model_info, snapshot_download, upload_folder
from torch import nn

from ..models.internals import uncompiled
from ..models.saving import staged_model, without_local_path
from .cards import Provenance
from .fetching import download_options, folder_or_repo_id, read_text
from .registration import register_with_diffusers
from .weight_check import require_stored_weights

__all__ = ["HubPipeline", "named_dtype", "register_with_diffusers"]

# By transformer, so that the licence follows the weights into a pipeline that is built from another's components.
_provenances: WeakKeyDictionary[nn.Module, Provenance] = WeakKeyDictionary()


class HubPipeline(DiffusionPipeline):
    """The part of `NuwaLipInpaintPipeline` that deals with stored pipelines."""

    @cached_property
    def provenance(self) -> Provenance:
        known = self.transformer is not None and _provenances.get(uncompiled(self.transformer))
        return known or Provenance()

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str], *, subfolder: str | None = None, **options: Any
    ) -> Self:
        """Load as diffusers does. `dtype` may be a name, and `variant="fp16"` falls back on the plain weights."""
        name, download = folder_or_repo_id(pretrained_model_name_or_path), download_options(options)
        if subfolder:  # diffusers would ignore it, and load the pipeline at the root
            root = name if Path(name).is_dir() else snapshot_download(name, allow_patterns=f"{subfolder}/*", **download)
            if not Path(root, subfolder).is_dir():
                raise FileNotFoundError(f"{name} has no subfolder {subfolder}.")
            name = str(Path(root, subfolder))
        _read_dtype(options, torch.float32)
        # On a GPU, transformers would otherwise fetch native code from the Hub for CLIP's activation, and fail offline.
        with patch_environment(use_hub_kernels=os.environ.get("USE_HUB_KERNELS", "NO")):
            try:
                pipeline = super().from_pretrained(name, **options)
            except ValueError as error:
                if "`variant=fp16`, but no such" not in str(error):
                    raise
                pipeline = super().from_pretrained(name, **options | {"variant": None})
        pipeline._set_provenance(Provenance.read(name, **download))
        return pipeline

    @classmethod
    def defaults_in(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults for a call that a pipeline with this stored `config` has, as the constructor takes them."""
        return {
            name: config.get(name, parameter.default)
            for name, parameter in inspect.signature(cls).parameters.items()
            if parameter.default is not parameter.empty and name not in (*cls._optional_components, "card")
        }

    @classmethod
    def from_pipe(cls, pipeline: DiffusionPipeline, **options: Any) -> Self:
        """Share `pipeline`'s components. They keep their dtype, where diffusers would turn them all to float32."""
        _read_dtype(options, pipeline.dtype)
        shared = super().from_pipe(pipeline, **options)
        shared.provenance = getattr(pipeline, "provenance", Provenance())
        return shared

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        safe_serialization: bool = True,
        variant: str | None = None,
        max_shard_size: int | str | None = None,
        push_to_hub: bool = False,
        *,
        subfolder: str | None = None,
        repo_id: str | None = None,
        token: str | bool | None = None,
        private: bool | None = None,
        commit_message: str | None = None,
        create_pr: bool = False,
    ) -> str | None:
        """Save as diffusers does, with a model card. A failure changes no file. Returns the commit's URL."""
        folder, name = Path(save_directory, subfolder or ""), Path(save_directory).resolve().name
        destinations = [Provenance.read(str(folder))] if folder.is_dir() else []
        if push_to_hub:
            name = _open_repo(repo_id or name, token, private)
            destinations.append(Provenance.read(name, subfolder, token=token))
        address = repr(name) + (f", subfolder={subfolder!r}" if subfolder else "")
        with staged_model(folder) as draft:
            super().save_pretrained(str(draft), safe_serialization, variant, max_shard_size)
            for file, text in self.provenance.papers(self, address, destinations).items():
                if not folder.is_dir() or text != read_text(str(folder), file):
                    (draft / file).write_text(text, encoding="utf-8")
        if not push_to_hub:
            return None
        message = commit_message or f"Upload {type(self).__name__}"
        return upload_folder(
            repo_id=name,
            folder_path=folder,
            path_in_repo=subfolder,
            token=token,
            commit_message=message,
            create_pr=create_pr,
        )

    def to_json_string(self) -> str:
        return without_local_path(super().to_json_string())

    def push_to_hub(self, repo_id: str, **options: Any) -> str | None:
        """Upload the pipeline with its model card. The options are those of `save_pretrained`."""
        with tempfile.TemporaryDirectory() as folder:
            return self.save_pretrained(folder, push_to_hub=True, repo_id=repo_id, **options)

    def mark_fine_tuned(self, base_model: str | None, **facts: str) -> None:
        """Make the card describe new weights: it inherits the licence and the training data, and no results.

        `facts` are Markdown: `summary`, `training_data`, `results`, `limits`.
        """
        self.register_to_config(card=self.provenance.derive(self.config.card, base_model, facts))
        self._set_provenance(Provenance(license_text=self.provenance.license_text, facts=self.config.card))
        if self.config.prompting:  # it may have learnt any word
            self.register_to_config(prompting=self.config.prompting | {"extra_words": None})

    def enable_xformers_memory_efficient_attention(self, attention_op: object = None) -> None:
        """Nothing to do: PyTorch's fused attention is always on."""

    def _set_provenance(self, provenance: Provenance) -> None:
        self.provenance = provenance
        if self.transformer is not None:
            _provenances[uncompiled(self.transformer)] = provenance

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
        for model in (self.text_encoder, self.clip):
            folder = Path(getattr(model, "name_or_path", ""))
            if folder.name and (folder.parent / self.config_name).is_file():
                require_stored_weights(uncompiled(model))


def _open_repo(repo_id: str, token: str | bool | None, private: bool | None) -> str:
    repo_id = create_repo(repo_id, private=private, token=token, exist_ok=True).repo_id
    if private and model_info(repo_id, token=token).private is False:  # the Hub ignores `private` for an old repo
        raise ValueError(f"{repo_id} exists and is public. Make it private on the Hub, or choose another name.")
    return repo_id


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
