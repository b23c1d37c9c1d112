"""Users' modules and losses, of the kinds that people really write."""

import copy

import pytest
import torch
from learning_support import INSTANT, assert_same_state, blobs, seeded
from torch import nn
from torch.nn import functional

from gradwave.harness.support.errors import InputError
from support import simulate

INPUTS, CLASSES = blobs()
BINARY = (CLASSES > 0).float()
TOKENS = seeded(lambda: torch.randint(9, (60, 7)))


class WithLogits(nn.Linear):
    def forward(self, inputs):
        return {"logits": super().forward(inputs)}


class Recurrent(nn.Module):
    def __init__(self, sparse=False):
        super().__init__()
        self.embedding = nn.Embedding(9, 4, sparse=sparse)
        self.lstm = nn.LSTM(4, 6, batch_first=True)
        self.output = nn.Linear(6, 9)

    def forward(self, tokens):
        states, last = self.lstm(self.embedding(tokens))
        return self.output(states), last


def hinge(outputs, signs):
    return (1 - signs * outputs[:, 0]).clamp(min=0).mean()


def next_token(outputs, tokens):
    return functional.cross_entropy(outputs[0].transpose(1, 2), tokens)


def run(kind="fedavg", **task):
    algorithm = {"kind": kind} | ({"batch_size": 100} if kind == "fedavg" else {})
    return simulate(task=task, workers={"count": 3}, algorithm=algorithm, network=INSTANT, stop={"rounds": 3})


@pytest.mark.parametrize("kind", ["windowed_gd", "fedavg"])
@pytest.mark.parametrize(
    ("build", "data", "loss", "is_default"),
    [
        (lambda: nn.Linear(5, 1), (INPUTS, BINARY[:, None]), nn.BCEWithLogitsLoss(), False),
        (lambda: nn.Linear(5, 1), (INPUTS, CLASSES.float()[:, None]), nn.MSELoss(), False),
        (lambda: nn.Linear(5, 1), (INPUTS, 2 * BINARY - 1), hinge, False),
        (lambda: nn.Linear(5, 5), (INPUTS, (INPUTS > 0).float()), nn.BCEWithLogitsLoss(), False),
        (lambda: nn.Linear(5, 3), (INPUTS, CLASSES), nn.CrossEntropyLoss(label_smoothing=0.2), False),
        (lambda: nn.Linear(5, 5), (INPUTS, INPUTS), functional.mse_loss, True),
        (lambda: nn.Linear(5, 3).double(), (INPUTS.double(), CLASSES), functional.cross_entropy, True),
        (lambda: WithLogits(5, 3), (INPUTS, CLASSES), lambda o, t: functional.cross_entropy(o["logits"], t), True),
        (Recurrent, (TOKENS, TOKENS), next_token, True),
        (lambda: Recurrent(sparse=True), (TOKENS, TOKENS), next_token, False),
    ],
    ids=[
        "bce",
        "whole-quantities",
        "hinge",
        "multilabel",
        "smoothed",
        "autoencoder",
        "double",
        "dict",
        "lstm",
        "sparse",
    ],
)
def test_training_equals_a_plain_loop(kind, build, data, loss, is_default):
    model = seeded(build)
    result = run(kind, dataset=data, model=model, loss=None if is_default else loss)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss(model(data[0]), data[1]).backward()
        optimizer.step()
    assert_same_state(result.weights, model.state_dict())
    assert result.run.loss == pytest.approx(loss(model(data[0]), data[1]).item(), rel=1e-5)


def test_accuracy_of_a_model_that_gives_probabilities():
    model, data = seeded(lambda: nn.Sequential(nn.Linear(5, 1), nn.Sigmoid())), (INPUTS, BINARY[:, None])
    result = run(dataset=(data, data), model=model, loss=nn.BCELoss)
    model.load_state_dict(result.weights)
    assert result.run.accuracy == pytest.approx((model(INPUTS).round() == data[1]).float().mean().item())


def test_lazy_layers_and_half_precision_count_their_real_bytes():
    assert set(run(dataset=blobs(), model=lambda: nn.LazyLinear(3)).transfers.size_bytes) == {4 * 18}
    assert set(run(dataset=blobs(), model=nn.Linear(5, 3).bfloat16()).transfers.size_bytes) == {2 * 18}


def test_a_live_model_is_left_as_it_was():
    model = nn.Linear(5, 3)
    before = copy.deepcopy(model.state_dict())
    run(dataset=blobs(), model=model)
    assert_same_state(model.state_dict(), before)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"model": nn.Linear(4, 3)}, r"task.model: it fails on examples shaped \(5,\): mat1"),
        ({"model": nn.Linear(5, 2)}, "one output for each of the 3 classes"),
        ({"model": nn.Linear}, "task.model: cannot call .* 'in_features'"),
        ({"model": lambda: 3}, "gives a int, not a torch.nn.Module"),
        ({"model": nn.Linear(5, 3).requires_grad_(False)}, "no parameter to train"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, r"task.loss: it returns a tensor shaped \(2,\)"),
        (
            {"dataset": (INPUTS, INPUTS[:, 0]), "model": nn.Linear(5, 2), "loss": nn.MSELoss()},
            "task.loss: .* target size",
        ),
        ({"device": "cuda:99"}, "task.device: .* finds no GPU 'cuda:99'"),
    ],
)
def test_a_mismatch_is_named_before_the_run(task, message):
    with pytest.raises(InputError, match=message):
        run(**{"dataset": blobs(), **task})


@pytest.mark.parametrize("kind", ["windowed_gd", "fedavg", "fedbuff"])
@pytest.mark.parametrize("codec", ["int8", "topk"])
@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_gpu_gives_the_cpus_result(kind, codec, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    table = {"algorithm": {"kind": kind}, "messages": {"codec": codec}, "network": INSTANT, "stop": {"rounds": 3}}
    found, expected = (simulate(task={"dataset": blobs(), "device": name}, **table) for name in (device, "cpu"))
    assert found.run.loss == pytest.approx(expected.run.loss, rel=1e-2)
