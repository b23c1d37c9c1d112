"""PyTorch's DistributedDataParallel on gloo. Every node runs: python ddp.py ADDRESS:PORT RANK WORKERS STEPS."""

import json
import sys

import torch
import torch.distributed as distributed
from sklearn.datasets import load_digits

address, (rank, workers, steps) = sys.argv[1], map(int, sys.argv[2:])
torch.set_num_threads(1)
torch.manual_seed(rank)
images, labels = load_digits(return_X_y=True)
images, labels = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
tested, own = slice(0, 297), torch.arange(297 + rank, len(labels), workers + 1)
net = torch.nn.Sequential(torch.nn.Linear(64, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 10))
optimizer = torch.optim.SGD(net.parameters(), lr=0.2)

distributed.init_process_group("gloo", f"tcp://{address}", rank=rank, world_size=workers + 1)
model = torch.nn.parallel.DistributedDataParallel(net)
for _ in range(steps):
    batch = own[torch.randperm(len(own))[:64]]
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(images[batch]), labels[batch])
    loss.backward()  # The gradients cross the cell here.
    optimizer.step()
    if rank == 0:
        accuracy = (net(images[tested]).argmax(1) == labels[tested]).float().mean()
        print("GRADWAVE_ROUND", json.dumps({"loss": loss.item(), "accuracy": accuracy.item()}))
distributed.barrier()
distributed.destroy_process_group()
