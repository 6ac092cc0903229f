"""The numbers of the authors' code and of the starter's training code, through the converter and public classes."""

import json
from functools import partial

import pytest
import torch
from scenes import REFERENCE, Case
from transformers import CLIPTextConfig, CLIPTokenizer

from nuwa_lip_diffusers.hub.open_clip import DEFAULT_CLIP
from nuwa_lip_diffusers.models import hole_loss
from nuwa_lip_diffusers.pipeline.prompts import tokenize
from nuwa_lip_diffusers.pipeline.ranking import clip_similarity

assert_close = partial(torch.testing.assert_close, atol=2e-4, rtol=0)


@pytest.fixture(params=["box", "strokes", "large"])
def case(request):
    with torch.no_grad():
        yield Case(request.param)


def margin(scores):
    best = scores.topk(2).values
    return best[..., 0] - best[..., 1]


@pytest.mark.parametrize("kind", ["blanked", "complete"])
def test_encoder(tiny, case, kind):
    encoding = tiny.vqvae.encode(case.blanked if kind == "blanked" else case.pixels, case.mask)
    assert_close(encoding.latents, case[f"latents_{kind}"])
    assert torch.equal(encoding.tokens, case[f"tokens_{kind}"])
    assert torch.equal(encoding.cell_mask, case["token_mask"])
    distances = (encoding.latents.permute(0, 2, 3, 1)[..., None, :] - tiny.vqvae.quantizer.codebook).square().sum(-1)
    assert_close(margin(-distances), case[f"token_margin_{kind}"])


@pytest.mark.parametrize("known_only", [False, True])
def test_decoder(tiny, case, known_only):
    encoding = tiny.vqvae.encode(case.blanked, case.mask, known_only=known_only)
    assert_close(tiny.vqvae.decode(case["tokens_complete"], encoding), case["decoded_connected"])
    assert_close(tiny.vqvae.decode(case["greedy_tokens"], encoding), case["final_image"])
    assert_close(tiny.vqvae.decode(case["tokens_complete"]), case["decoded_plain"])


def test_transformer(tiny, case):
    text = tiny.text_encoder(case["text_ids"]).last_hidden_state
    assert_close(tiny.transformer.text_projection(text), case["text_states"])
    tokens, hole = case["tokens_complete"], case["token_mask"]
    assert_close(tiny.transformer.encode(tokens, hole, case.blanked, text).memory, case["memory"])
    logits = tiny.transformer(tokens, hole, case.blanked, text)
    assert_close(logits, case["logits"])
    assert_close(hole_loss(logits, tokens, hole), case["loss"][0])
    greedy_logits = tiny.transformer(case["greedy_tokens"], hole, case.blanked, text)
    assert_close(margin(greedy_logits[hole.flatten(1)]), case["greedy_margin"][0])


def test_ranking_score(tiny, case):
    assert_close(clip_similarity(tiny.clip, case["text_ids"], case["final_image"][None])[0], case["clip_score"])


@pytest.mark.slow
@pytest.mark.parametrize("lookahead", [None, 1, 64])
def test_pipeline(tiny, case, lookahead):
    text = tiny.text_encoder(case["text_ids"]).last_hidden_state
    call = partial(tiny, *case.photo_and_mask, prompt_embeds=text, top_k=1, lookahead=lookahead)
    assert torch.equal(call(output_type="latent").images, case["greedy_tokens"])
    published = case["final_image"].clamp(-1, 1) * 127.5 + 127.5
    assert_close(call(output_type="pt", paste_back=False).images * 255, published, atol=0.5 + 2e-4 * 127.5)


@pytest.mark.slow
@torch.no_grad()
def test_starter(starter):
    case = Case("starter")
    assert torch.equal(tokenize(starter.tokenizer, ["a ginger cat"], starter.text_encoder.config), case["text_ids"])
    encoding = starter.vqvae.encode(case.blanked, case.mask)
    assert_close(encoding.latents, case["latents_blanked"], atol=1e-3)
    assert torch.equal(encoding.tokens, case["tokens_blanked"])

    tokens = starter(*case.photo_and_mask, "a ginger cat", top_k=1, guidance_scale=1, output_type="latent").images
    assert torch.equal(tokens, case["greedy_tokens"])
    logits = starter.transformer(tokens, encoding.cell_mask, case.blanked, starter.encode_prompt("a ginger cat"))
    assert_close(logits[encoding.cell_mask.flatten(1)], case["hole_logits"][0], atol=1e-3)
    assert_close(starter.vqvae.decode(tokens, encoding), case["final_image"].float(), atol=2e-3)


@pytest.mark.slow
def test_token_ids():
    expected = json.loads((REFERENCE / "token_ids.json").read_bytes())["prompts"]
    ids = tokenize(CLIPTokenizer.from_pretrained(DEFAULT_CLIP), [row["text"] for row in expected], CLIPTextConfig())
    assert ids.tolist() == [row["ids"] for row in expected]
