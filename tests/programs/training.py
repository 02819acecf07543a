"""Fifty training steps of a small transformer. With `recompute`, the backward pass runs each layer again."""

import sys

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH = 2048
with torch.device("cuda"):
    layers = nn.ModuleList(
        nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, dropout=0.0, batch_first=True, norm_first=True)
        for _ in range(3)
    )
    head, inputs, labels = nn.Linear(WIDTH, 4096), torch.randn(16, 1024, WIDTH), torch.randint(4096, (16 * 1024,))
optimizer = torch.optim.AdamW([*layers.parameters(), *head.parameters()], lr=1e-5)
for step in range(50):
    with torch.autocast("cuda", torch.bfloat16):
        x = inputs
        for layer in layers:
            x = checkpoint(layer, x, use_reentrant=False) if "recompute" in sys.argv else layer(x)
        loss = nn.functional.cross_entropy(head(x).flatten(0, 1), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 10 == 9:
        print(f"step {step}: loss {loss.item():.3f}")
