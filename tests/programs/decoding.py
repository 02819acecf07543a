"""Decodes token by token with a growing cache, and reads each. With `host-sampling`, the host sorts the logits."""

import sys

import torch
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention

WIDTH, HEADS, LAYERS, VOCABULARY, PROMPT, TOKENS = 1024, 8, 8, 32000, 512, 1000


def weights(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.float16) / shape[-1] ** 0.5


embedding = weights(VOCABULARY, WIDTH)
layers = [[weights(3 * WIDTH, WIDTH), weights(4 * WIDTH, WIDTH), weights(WIDTH, 4 * WIDTH)] for _ in range(LAYERS)]
cache, token = weights(LAYERS, 2, 1, HEADS, PROMPT + TOKENS, WIDTH // HEADS), 0
with torch.inference_mode(), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
    for place in range(PROMPT, PROMPT + TOKENS):
        x = embedding[token]
        for (qkv, up, down), seen in zip(layers, cache, strict=True):
            parts = linear(layer_norm(x, (WIDTH,)), qkv).view(3, 1, HEADS, -1)
            seen[:, :, :, place] = parts[1:]
            x = x + scaled_dot_product_attention(parts[0, :, :, None], *seen[:, :, :, : place + 1]).flatten()
            x = x + linear(gelu(linear(layer_norm(x, (WIDTH,)), up)), down)
        logits = linear(layer_norm(x, (WIDTH,)), embedding)
        token = int(
            logits.float().cpu().numpy().argsort(kind="stable")[-1] if "host-sampling" in sys.argv else logits.argmax()
        )
print("last token", token)
