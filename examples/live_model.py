"""A notebook's way of working: the model and the data are live objects, and the result is a DataFrame."""

# %%
import matplotlib.pyplot as plt
import torch
from sklearn.datasets import make_moons
from torch import nn

import gradwave

points, labels = map(torch.tensor, make_moons(600, noise=0.15, random_state=0))
points = points.float()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 2))

# %%
results = gradwave.run(
    {
        "task": {"model": model, "dataset": (points, labels), "test_fraction": 0.25},
        "workers": {"count": 5, "hardware": "raspberry-pi-4"},
        "algorithm": {"kind": "fedavg", "optimizer": torch.optim.Adam, "learning_rate": 0.03},
        "network": {"engine": "fast"},
        "stop": {"rounds": 15},
        "sweep": {"network.background_bps": [0, 80e6]},
    }
)
print(results.runs[["network.background_bps", "rounds", "loss", "accuracy"]])

# %%
figure, (curves, plane) = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
for rate_bps, rounds in results.rounds.groupby("network.background_bps"):
    curves.plot(rounds.time_s, rounds.loss, ".-", label=f"{rate_bps / 1e6:g} Mb/s of other traffic")
curves.set(xlabel="Simulated time (s)", ylabel="Training loss")
curves.legend()

model.load_state_dict(results.weights({"network.background_bps": 0}))
grid = torch.cartesian_prod(torch.linspace(-1.5, 2.5, 100), torch.linspace(-1, 1.5, 100))
with torch.no_grad():
    plane.tricontourf(*grid.T, model.eval()(grid).softmax(1)[:, 1], levels=[0, 0.5, 1], cmap="coolwarm", alpha=0.3)
plane.scatter(*points.T, c=labels, s=4, cmap="coolwarm")
plane.set(title="The trained model, back in the script")
figure.savefig("live_model.png")
