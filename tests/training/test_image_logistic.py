import pytest
import torch
from learning_support import SEEDS

from gradwave.training.tasks import image_logistic
from gradwave.training.tasks.build import build_task
from gradwave.training.tasks.image_logistic import ImageLogisticTask
from support import settings_of, shared, simulate

pytestmark = pytest.mark.skipif(image_logistic.kernel() is None, reason="needs AVX2 and a C++ compiler")


@pytest.fixture(autouse=True)
def small_data_too(monkeypatch):
    monkeypatch.setattr(image_logistic, "LEAST_PIXELS", 0)


def images(count, shape):
    generator = torch.Generator().manual_seed(count)
    pixels = torch.randint(256, (count, *shape), generator=generator)
    pixels *= torch.rand(pixels.shape, generator=generator) < torch.linspace(0, 0.4, count).view(-1, *[1] * len(shape))
    return pixels / 255, torch.arange(count) % 2


def task_of(dataset, **task):
    return build_task(settings_of(task={"dataset": dataset, **task}).task, 3, SEEDS)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 5, 7), (2, 9)])
@pytest.mark.parametrize("scale", [0, 0.1, 100])
@pytest.mark.parametrize("gradients_follow", [False, True])
def test_loss_gradient_and_accuracy_are_those_of_autograd(shape, scale, gradients_follow):
    (inputs, targets), (test_inputs, test_targets) = train, test = images(101, shape), images(40, shape)
    task = task_of((train, test))
    assert isinstance(task, ImageLogisticTask)
    task.gradients_follow = gradients_follow
    weights = scale * torch.randn(task.initial.shape, generator=torch.Generator().manual_seed(0))

    def expected(chosen):
        exact = weights.double().requires_grad_()
        margins = (2 * targets[chosen] - 1) * (inputs[chosen].flatten(1).double() @ exact)
        loss = -torch.nn.functional.logsigmoid(margins).mean()
        return pytest.approx(loss.item(), rel=1e-5), torch.autograd.grad(loss, exact)[0].float()

    right = (test_inputs.flatten(1) @ weights > 0) == test_targets
    assert task.measure(weights) == (expected(slice(None))[0], right.sum().item() / 40)
    for worker, share in enumerate(task.shares, 1):
        loss, gradient = task.gradient(worker, weights, 1)
        assert loss == expected(share)[0]
        torch.testing.assert_close(gradient, expected(share)[1])
    torch.testing.assert_close(task.full_gradient(weights, 1, {}), expected(slice(None))[1])


def test_weights_changed_in_place_are_noticed():
    task = task_of(images(30, (4, 4)))
    weights = task.initial.clone()
    before = task.gradient(1, weights, 1)[0]
    assert task.gradient(1, weights.add_(1), 1)[0] != before


def test_other_data_is_left_to_torch():
    inputs, targets = images(30, (4, 4))
    for other in [(inputs * 0.9, targets), (-inputs, targets), (2 * inputs, targets), (inputs, torch.arange(30) % 3)]:
        assert not isinstance(task_of(other), ImageLogisticTask)


def test_a_run_on_mnist_is_the_same_without_the_compiled_code(monkeypatch):
    shared("data/mnist")
    table = {
        "task": {"dataset": "mnist", "classes": [0, 1], "samples": 2000},
        "algorithm": {"window_s": 0.07},
        "messages": {"size_bytes": 1250},
        "network": {"engine": "fast", "downlink": "instant", "background_load": 0.2},
        "stop": {"rounds": 20},
    }
    compiled = simulate(**table)
    assert simulate(**table, measure={"every": 0}).files.weights == compiled.files.weights
    monkeypatch.setattr(image_logistic, "kernel", lambda: None)
    plain = simulate(**table)
    torch.testing.assert_close(compiled.weights, plain.weights)
    for column in ("loss", "accuracy", "cost", "gradient_norm", "gradient_noise"):
        assert compiled.rounds[column].tolist() == pytest.approx(plain.rounds[column].tolist(), rel=1e-3, nan_ok=True)
