"""A residual convolution net's inference, for two and a half seconds. With `exact`, cuDNN may not use TF32."""

import sys
import time

import torch
from torch import nn

torch.backends.cudnn.allow_tf32 = "exact" not in sys.argv


class Residual(nn.Sequential):
    def __init__(self, width):
        pair = [[nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)] for _ in range(2)]
        super().__init__(*pair[0], nn.ReLU(), *pair[1])

    def forward(self, x):
        return torch.relu(x + super().forward(x))


with torch.device("cuda"):
    stages = [x for w in (64, 128, 256) for x in (nn.Conv2d(w // 2, w, 3, 2, 1), Residual(w), Residual(w))]
    net = nn.Sequential(nn.Conv2d(3, 32, 7, 2, 3), *stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 100))
    images = torch.randn(256, 3, 224, 224)
with torch.no_grad():
    net.eval()(images).sum().item()
    began, count = time.perf_counter(), 0
    while time.perf_counter() < began + 2.5:
        count += len(net(images).argmax(1).tolist())
print(f"{count / (time.perf_counter() - began):.0f} images/s")
