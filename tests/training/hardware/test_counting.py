"""The counter against formulas, against torch's own count of FLOPs, and against watching every operation."""

import copy
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

from gradwave.training.hardware.counting import Counter, count_work
from gradwave.training.hardware.operations import Tally


def gradient_work(model, *inputs):
    def differentiate():
        outputs = model(*inputs)
        (outputs[0] if isinstance(outputs, tuple) else outputs).sum().backward()

    return count_work(differentiate).work


@given(
    batch=st.integers(1, 4),
    groups=st.integers(1, 3),
    channels=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    side=st.integers(1, 3),
    stride=st.integers(1, 2),
    wanted=st.sampled_from([(True, True), (True, False), (False, True)]),
    transposed=st.booleans(),
)
def test_a_convolution_takes_one_more_pass_for_each_gradient(batch, groups, channels, side, stride, wanted, transposed):
    kind = nn.ConvTranspose2d if transposed else nn.Conv2d
    layer = kind(groups * channels[0], groups * channels[1], side, stride, groups=groups).requires_grad_(wanted[0])
    work = gradient_work(layer, torch.ones(batch, groups * channels[0], 7, 7, requires_grad=wanted[1]))
    places = 7**2 if transposed else ((7 - side) // stride + 1) ** 2
    flops = (1 + sum(wanted)) * 2 * batch * places * groups * channels[0] * channels[1] * side**2
    assert (work.convolution_flops, work.grouped_flops) == ((0, flops) if groups > 1 else (flops, 0))


def test_attention_has_the_same_arithmetic_fused_or_not_and_as_torch_counts_it():
    layer, inputs = nn.TransformerEncoderLayer(16, 2, 32, 0.1, batch_first=True), torch.ones(3, 7, 16)
    with FlopCounterMode(display=False) as theirs:
        layer(inputs).sum().backward()  # Dropout keeps it from being fused.
    assert gradient_work(layer, inputs).flops == theirs.get_total_flops()
    assert gradient_work(layer.eval(), inputs).flops == theirs.get_total_flops()
    with torch.no_grad():
        forward = count_work(lambda: layer(inputs)).work.flops
    assert forward == 2 * 3 * 7 * (4 * 16 * 16 + 2 * 16 * 32) + 4 * 3 * 7 * 7 * 16


@pytest.mark.parametrize(("kind", "gates"), [(nn.LSTM, 4), (nn.GRU, 3)])
def test_a_recurrent_layer_is_counted_alike_whatever_library_the_host_has(kind, gates, monkeypatch):
    layer, inputs = kind(5, 8, batch_first=True), torch.ones(3, 11, 5)
    work = gradient_work(layer, inputs)
    assert work.flops == 3 * 2 * 3 * 11 * gates * 8 * (5 + 8)
    layer.zero_grad()
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert gradient_work(layer, inputs) == work


class Exits(nn.Module):
    """It repeats a layer as often as its input says."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 6)

    def forward(self, inputs):
        for _ in range(1 + int(inputs[0, 0] > 0)):
            inputs = self.layer(inputs)
        return inputs


def client(style, seed, epochs=2, samples=44):
    torch.manual_seed(seed)
    model = Exits() if style == "exits" else nn.Sequential(nn.Linear(6, 9), nn.BatchNorm1d(9), nn.Linear(9, 6))
    loader = DataLoader(TensorDataset(torch.randn(samples, 6), torch.arange(samples) % 6), 8, shuffle=True)
    optimizer, loss, extra = torch.optim.Adam(model.parameters()), nn.CrossEntropyLoss(), torch.ones(6, 6)
    for epoch in range(epochs):
        if style == "thaws":
            model[0].requires_grad_(epoch > 0)
        for step, (inputs, targets) in enumerate(loader):
            if style == "functional":
                outputs = inputs @ model[0].weight.T
            else:
                outputs = model.forward(inputs) if style == "forward" else model(inputs)
            loss(outputs @ extra if style == "loose product" else outputs, targets).backward()
            if style != "accumulates" or step % 3 == 2:
                optimizer.step()
                optimizer.zero_grad()
    if style == "finishes":
        _ = torch.ones(50, 50) @ torch.ones(50, 50)
    return model.state_dict()


@pytest.mark.parametrize(
    "style", ["plain", "accumulates", "thaws", "functional", "forward", "loose product", "exits", "finishes"]
)
def test_remembered_steps_give_the_count_and_the_weights_of_watching_everything(style):
    counter = Counter()
    for seed, (epochs, samples) in enumerate([(2, 44), (2, 44), (5, 44), (3, 30)]):
        with Tally() as everything:
            client(style, seed, epochs, samples)
        with counter.counting() as count:
            weights = client(style, seed, epochs, samples)
        assert count.work.flops == everything.work.flops
        assert count.work == pytest.approx(everything.work, rel=0.05)
        assert count.samples == (0 if style == "functional" else epochs * samples)
        torch.testing.assert_close(weights, client(style, seed, epochs, samples), rtol=0, atol=0)


def test_a_known_step_is_not_watched_again():
    counter, watched = Counter(), []
    model = nn.Linear(3, 2)
    model.register_forward_hook(lambda *_: watched.append(torch._C._len_torch_dispatch_stack()))
    for _ in range(2):
        with counter.counting():
            for _ in range(3):
                copy.copy(model)(torch.ones(4, 3))
    assert watched == [1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        (nn.LSTM(2, 3), [torch.ones(9, 5, 2)]),
        (nn.LSTM(2, 3, batch_first=True), [torch.ones(5, 9, 2)]),
        (nn.GRU(2, 3), [nn.utils.rnn.pack_sequence([torch.ones(length, 2) for length in (7, 4, 3, 3, 1)])]),
        (nn.EmbeddingBag(4, 3), [torch.ones(12, dtype=torch.long), torch.arange(5)]),
        (nn.Sequential(nn.Embedding(4, 3), nn.Flatten(0, 1)), [torch.ones(5, 9, dtype=torch.long)]),
    ],
)
@pytest.mark.parametrize("counts_work", [False, True])
def test_samples_are_found_wherever_the_batch_lies(model, inputs, counts_work):
    with Counter(counts_work).counting() as count:
        model(*inputs)
    assert count.samples == 5


def test_copying_tensors_is_no_work_and_torch_is_left_as_it_was_after_an_error():
    call, backward = nn.Module.__call__, torch.autograd.backward
    assert not count_work(lambda: nn.Linear(3, 3).state_dict()["weight"].clone().numpy()).work
    with pytest.raises(RuntimeError):
        count_work(lambda: nn.Linear(3, 3)(torch.ones(2, 4)))
    assert (nn.Module.__call__, torch.autograd.backward, torch._C._len_torch_dispatch_stack()) == (call, backward, 0)


def test_a_model_in_another_thread_is_reported_as_uncounted():
    thread = threading.Thread(target=nn.Linear(3, 3), args=[torch.ones(2, 3)])
    assert count_work(lambda: (thread.start(), thread.join())).uncounted == ["a model in another thread"]


def test_building_a_clients_model_is_free_but_products_before_it_are_counted_from_the_round_in_which_they_begin():
    def work(counter, round, examples, projects=False):
        with counter.counting("train", round) as count:
            inputs = torch.ones(examples, 10) / 255
            if projects:
                inputs = inputs @ torch.ones(10, 10)
            nn.Linear(10, 5)(inputs[:4])
        return count.work

    counter = Counter()
    assert work(counter, 1, 100) == work(counter, 1, 9000) == work(Counter(), 1, 9000)
    for examples in (100, 300):
        assert work(counter, 2, examples, projects=True).flops == 2 * examples * 100 + 2 * 4 * 50
