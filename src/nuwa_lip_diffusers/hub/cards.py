"""Model cards, written from the facts that a pipeline's config stores under `card`.

The facts are `license`, `license_name`, `license_link` and `base_model` for the metadata, and `summary`,
`training_data`, `results` and `limits` in Markdown. A written card ends in a checksum, which tells whether someone
has edited it since.
"""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, ModelCardData, hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from ..files import staged

CARD_FILE = "README.md"
LICENSE_FILE = "LICENSE"
_LICENSE_KEYS = ("license", "license_name", "license_link")
_SEAL = "<!-- Saving the pipeline rewrites this card until you edit it. Checksum: "


@dataclass(frozen=True)
class Provenance:
    """The card and the licence file that a pipeline was loaded with."""

    card_text: str | None = None
    license_text: str | None = None

    @classmethod
    def read(cls, source: str, **download: Any) -> "Provenance":
        """From a folder or a Hub repo."""
        return cls(*(read_text(source, file, **download) for file in (CARD_FILE, LICENSE_FILE)))

    def derive(self, facts: Mapping[str, str] | None, base_model: str | None, new: Mapping[str, str]) -> dict[str, str]:
        """The facts of a model fine-tuned from one with `facts`."""
        base = self._with_license(facts or {})
        derived = {key: base[key] for key in (*_LICENSE_KEYS, "limits") if key in base} | dict(new)
        if "training_data" in base:
            added = new.get("training_data", "The fine-tuning data is not recorded.")
            derived["training_data"] = f"{added}\n\nThe base model's:\n\n{base['training_data']}"
        return derived | ({"base_model": base_model} if base_model else {})

    def write(self, pipeline: Any, folder: Path, name: str, earlier_cards: Iterable[str | None]) -> None:
        """Write the first edited card among `earlier_cards` and the loaded one, or else a new one."""
        edited = (text for text in (*earlier_cards, self.card_text) if text and _is_edited(text))
        text = next(edited, None) or _render(pipeline, self._with_license(pipeline.config.card or {}), name)
        with staged(folder / CARD_FILE) as draft:
            draft.write_text(text, encoding="utf-8")
        if self.license_text and not (folder / LICENSE_FILE).exists():
            (folder / LICENSE_FILE).write_text(self.license_text, encoding="utf-8")

    def _with_license(self, facts: Mapping[str, str]) -> dict[str, str]:
        """People set a licence by editing the card, so an edited card overrules the stored one."""
        metadata = ModelCard(self.card_text).data.to_dict() if self.card_text and _is_edited(self.card_text) else {}
        if "license" not in metadata:
            return dict(facts)
        rest = {key: value for key, value in facts.items() if key not in _LICENSE_KEYS}
        return rest | {key: metadata[key] for key in _LICENSE_KEYS if key in metadata}


def read_text(source: str, file: str, **download: Any) -> str | None:
    """A file of a pipeline folder or Hub repo, if it has one."""
    with suppress(FileNotFoundError, EntryNotFoundError):
        path = Path(source, file) if Path(source).is_dir() else Path(hf_hub_download(source, file, **download))
        return path.read_text(encoding="utf-8-sig")
    return None


def _render(pipeline: Any, facts: Mapping[str, Any], name: str) -> str:
    lineage = {key: facts[key] for key in (*_LICENSE_KEYS, "base_model") if key in facts}
    lineage.setdefault("license", "unknown")
    tags = ["inpainting", "nuwa-lip"]
    metadata = ModelCardData(library_name="diffusers", pipeline_tag="image-to-image", tags=tags, **lineage)
    sizes = {part: getattr(pipeline, part).num_parameters() / 1e6 for part in ("vqvae", "transformer", "text_encoder")}
    card = ModelCard.from_template(
        metadata,
        template_path=str(Path(__file__).with_name("card_template.md")),
        name=name,
        name_literal=repr(name),
        facts=facts,
        millions=sizes,
        vqvae=pipeline.vqvae.config,
        transformer=pipeline.transformer.config,
        text=pipeline.text_encoder.config,
        defaults=pipeline.config,
    )
    return _sealed(str(card).rstrip() + "\n\n")


def _sealed(text: str) -> str:
    return f"{text}{_SEAL}{hashlib.sha256(text.encode()).hexdigest()[:16]} -->\n"


def _is_edited(text: str) -> bool:
    return text != _sealed(text.partition(_SEAL)[0])
