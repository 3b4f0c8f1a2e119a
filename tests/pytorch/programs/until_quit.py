"""Trains with two optimisers in each step, until the file `quit` exists."""

import os
import time

import torch
from torch import nn

torch.set_num_threads(1)
models = [nn.Linear(8, 8), nn.LayerNorm(8)]
optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models]
print("ready", flush=True)
while not os.path.exists("quit"):
    for model, optimizer in zip(models, optimizers, strict=True):
        model(torch.ones(8)).sum().backward()
        time.sleep(0.02)
        optimizer.step()
