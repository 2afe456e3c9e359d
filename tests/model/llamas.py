"""Small models of each type, made by Transformers, with large weights and odd shapes."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

CONTEXT, VOCABULARY = 21, 301
SHAPE = {
    **{"num_hidden_layers": 3, "hidden_size": 60, "intermediate_size": 77},
    **{"num_attention_heads": 6, "num_key_value_heads": 2},
    **{"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT},
}
LLAMA3 = {
    **{"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    **{"original_max_position_embeddings": 16, "rope_theta": 30.0},
}
YARN = {
    "rope_type": "yarn",
    "factor": 3.0,
    "original_max_position_embeddings": 7,
    "rope_theta": 50.0,
}
# Three key-value heads, and one, are shared between two tensor ranks.
MODELS = {
    "llama": ("llama", {"rope_parameters": LLAMA3, "rms_norm_eps": 0.1}),
    "llama-biased": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, "head_dim": 14}
        | {"num_key_value_heads": 3, "rope_parameters": {"rope_type": "linear", "factor": 2.5}},
    ),
    "mistral": ("mistral", {"sliding_window": 5, "num_key_value_heads": 1}),
    "qwen2": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}
        | {"tie_word_embeddings": True, "rope_parameters": YARN},
    ),
    "qwen3": ("qwen3", {"head_dim": 6, "attention_bias": True, "num_key_value_heads": 3}),
    "qwen3-plain": ("qwen3", {"head_dim": 18}),
}


def random_model(family, options, seed=0):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **SHAPE | {"pad_token_id": None} | options)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model
