"""Model cards, written from the facts that a pipeline's config stores under `card`.

The facts are `license`, `license_name`, `license_link` and `base_model` for the metadata, and `summary`,
`training_data`, `results` and `limits` in Markdown. A written card ends in a checksum, which tells whether someone
has edited it since.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import ModelCard, ModelCardData
from yaml import YAMLError, safe_dump, safe_load

from .fetching import read_text

if TYPE_CHECKING:
    from .pipeline import HubPipeline

CARD_FILE = "README.md"
LICENSE_FILE = "LICENSE"
SECOND_LICENSE_FILE = "LICENSE.weights"  # where LICENSE is taken by other terms
_LICENSE_KEYS = ("license", "license_name", "license_link")
_HEADER = re.compile(r"\A\s*---\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_SEAL = "<!-- Saving the pipeline rewrites this card until you edit it. Checksum: "

Facts = Mapping[str, str]


@dataclass(frozen=True)
class Provenance:
    """The card, the licence file and the stored facts of a folder or a Hub repo."""

    card_text: str | None = None
    license_text: str | None = None
    facts: Facts = field(default_factory=dict)
    license_file: str = LICENSE_FILE

    @classmethod
    def read(cls, source: str, subfolder: str | None = None, **download: Any) -> "Provenance":
        def read(file: str) -> str | None:
            return read_text(source, file, subfolder, **download)

        facts: Facts = {}
        with suppress(ValueError):  # saving over a damaged pipeline must still work
            facts = json.loads(read("model_index.json") or "{}").get("card") or {}
        if second := read(SECOND_LICENSE_FILE):
            return cls(read(CARD_FILE), second, facts, SECOND_LICENSE_FILE)
        return cls(read(CARD_FILE), read(LICENSE_FILE), facts)

    def derive(self, facts: Facts | None, base_model: str | None, new: Facts) -> dict[str, str]:
        """The facts of a model fine-tuned from one with `facts`."""
        base = self._with_license(facts or {})
        derived = {key: base[key] for key in (*_LICENSE_KEYS, "limits") if key in base} | dict(new)
        if "training_data" in base:
            added = new.get("training_data", "The fine-tuning data is not recorded.")
            derived["training_data"] = f"{added}\n\nThe base model's:\n\n{base['training_data']}"
        return derived | ({"base_model": base_model} if base_model else {})

    def papers(self, pipeline: "HubPipeline", address: str, destinations: Sequence["Provenance"]) -> dict[str, str]:
        """The card and the licence by file name, for places that hold `destinations` now.

        `address` is what `from_pretrained` will be given, as Python code. People's own words are never lost, and
        never put other terms on these weights.
        """
        stored = pipeline.config.card or {}
        facts, papers = self._with_license(stored), {}
        license_file = self._license_file_beside(destinations)
        if self.license_text:
            found = (place.license_text for place in destinations if self._is_licensed_in(place))
            papers[license_file] = next(found, None) or self.license_text
        if facts.get("license_link") in (LICENSE_FILE, SECOND_LICENSE_FILE):
            facts["license_link"] = license_file

        for place in (*destinations, self):
            if text := place._edited_card():
                edited_for_these_terms = place is self or _terms(place.facts) == _terms(stored) != {}
                return papers | {CARD_FILE: text if edited_for_these_terms else _relabelled(text, facts)}
        # The Hub makes a card of metadata alone when a repo is created with a licence.
        stubs = (place.card_text for place in destinations if place.card_text and _SEAL not in place.card_text)
        return papers | {CARD_FILE: _render(pipeline, facts, address, _metadata(next(stubs, "")))}

    def _edited_card(self) -> str | None:
        text = self.card_text or ""
        return text if _body(text).strip() and text != _sealed(text.partition(_SEAL)[0]) else None

    def _is_licensed_in(self, place: "Provenance") -> bool:
        return (self.license_text or "").strip() in (place.license_text or "")

    def _license_file_beside(self, destinations: Sequence["Provenance"]) -> str:
        taken = any(
            place.license_file != LICENSE_FILE or (place.license_text and not self._is_licensed_in(place))
            for place in (*destinations, self)
        )
        return SECOND_LICENSE_FILE if taken else LICENSE_FILE

    def _with_license(self, facts: Facts) -> dict[str, str]:
        """People set a licence by editing the card, so an edited card overrules the stored one."""
        terms = _terms(_metadata(self.card_text or ""))
        if terms and (self._edited_card() or not _terms(facts)):
            return _under(terms, facts)
        return dict(facts)


def _render(pipeline: "HubPipeline", facts: Facts, address: str, earlier_metadata: Mapping[str, Any]) -> str:
    metadata = _under(_terms(facts) or _terms(earlier_metadata) or {"license": "unknown"}, earlier_metadata)
    metadata |= {"library_name": "diffusers", "pipeline_tag": "image-to-image"}
    metadata["tags"] = list(dict.fromkeys(["inpainting", "nuwa-lip", *(metadata.get("tags") or ())]))
    if "base_model" in facts:
        metadata["base_model"] = facts["base_model"]
    models = {name: getattr(pipeline, name) for name in ("vqvae", "transformer", "text_encoder")}
    present = {name: model for name, model in models.items() if model is not None}
    card = ModelCard.from_template(
        ModelCardData(**metadata),
        template_path=str(Path(__file__).with_name("card_template.md")),
        address=address,
        facts=facts,
        millions={name: model.num_parameters() / 1e6 for name, model in present.items()},
        defaults=pipeline.defaults_in(pipeline.config),
        **{name: model.config for name, model in present.items()},
    )
    text = str(card).rstrip() + "\n\n"
    return text if _adds_to(earlier_metadata, facts) else _sealed(text)


def _adds_to(metadata: Mapping[str, Any], facts: Facts) -> bool:
    """Whether a card holds metadata that the next save could not make again, so that it must count as edited."""
    return bool(metadata.keys() - (_LICENSE_KEYS if _terms(facts) else ()))


def _relabelled(card: str, facts: Facts) -> str:
    """`card`, with the licence of `facts` if it names another."""
    metadata, terms = _metadata(card), _terms(facts)
    if not terms or _terms(metadata) in ({}, terms):
        return card
    return f"---\n{safe_dump(_under(terms, metadata), sort_keys=False, allow_unicode=True)}---\n{_body(card)}"


def _terms(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The licence among a card's metadata or facts; empty if it is not known."""
    known = fields.get("license") not in (None, "unknown")
    return {key: fields[key] for key in _LICENSE_KEYS if key in fields} if known else {}


def _under(terms: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in _LICENSE_KEYS} | dict(terms)


def _metadata(card: str) -> dict[str, Any]:
    """`ModelCard` would warn of a README without metadata, and fail on a slip in it."""
    with suppress(YAMLError):
        if (header := _HEADER.search(card)) and isinstance(metadata := safe_load(header[1]), dict):
            return metadata
    return {}


def _body(card: str) -> str:
    return _HEADER.sub("", card, count=1)


def _sealed(text: str) -> str:
    return f"{text}{_SEAL}{hashlib.sha256(text.encode()).hexdigest()[:16]} -->\n"
