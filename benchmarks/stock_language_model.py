"""The same language model as `GPTNeoXForCausalLM` from transformers, to compare ours with."""

import os

import torch

from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.parts.interfaces import Weights

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

_LAYER_PARTS = {
    "attention_norm": "input_layernorm",
    "mlp_norm": "post_attention_layernorm",
    "attention_out": "attention.dense",
    "mlp_in": "mlp.dense_h_to_4h",
    "mlp_out": "mlp.dense_4h_to_h",
}


def stock_model(model: LanguageModel, vocabulary: int) -> torch.nn.Module:
    from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

    config = GPTNeoXConfig(
        vocab_size=vocabulary,
        hidden_size=model.width,
        num_hidden_layers=model.depth,
        num_attention_heads=model.heads,
        intermediate_size=model.mlp_width,
        rotary_pct=model.rotary_fraction,
        use_cache=False,
        attn_implementation="sdpa",
    )
    return GPTNeoXForCausalLM(config)


def copy_weights(model: LanguageModel, weights: Weights, stock: torch.nn.Module) -> None:
    """Give `stock` our weights. It fails unless they fill every one of its parameters."""
    state = {"embed_in.weight": weights["embed"]}
    parts = {"final_norm": "final_layer_norm"}
    for layer in range(model.depth):
        parts |= {f"{layer}.{ours}": f"layers.{layer}.{to}" for ours, to in _LAYER_PARTS.items()}
        for suffix, kind in (("", "weight"), ("_bias", "bias")):
            # It stores Q, K and V as one matrix, head by head.
            three = [weights[f"{layer}.{name}{suffix}"] for name in ("query", "key", "value")]
            by_head = torch.stack([part.unflatten(0, (model.heads, -1)) for part in three], dim=1)
            state[f"layers.{layer}.attention.query_key_value.{kind}"] = by_head.flatten(0, 2)
    for ours, theirs in parts.items():
        state[f"{theirs}.weight"] = weights[ours if ours in weights else f"{ours}_gain"]
        state[f"{theirs}.bias"] = weights[f"{ours}_bias"]
    stock.base_model.load_state_dict(state)
    stock.get_output_embeddings().load_state_dict({"weight": weights["unembed"]})
