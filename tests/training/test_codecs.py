import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from learning_support import INSTANT, SEEDS, batch_norm_net, blobs
from torch import nn

from gradwave.harness.support.errors import InputError
from gradwave.training.algorithms.base import Algorithm, Update
from gradwave.training.compression.codecs import build_codec
from gradwave.training.tasks.layout import Layout
from support import settings_of, simulate

PARAMETERS, BUFFER_BYTES = 600 + 2 * 3, 4 * 2 * 3 + 8
CODECS = ["none", "float16", "int8", "topk", "sign"]


def codec_of(name):
    layout = Layout(nn.Sequential(nn.Linear(200, 3, bias=False), nn.BatchNorm1d(3)))
    return build_codec(name, *layout.runs(0, layout.count), topk_fraction=0.1)


def vector(seed=0):
    return torch.randn(PARAMETERS + 7, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(
    ("name", "size_bytes"),
    [("none", 4 * 606), ("float16", 2 * 606), ("int8", 606 + 3 * 4), ("topk", 61 * 8), ("sign", 4 + 76)],
)
def test_indices_scales_and_buffers_count_as_bytes(name, size_bytes):
    assert codec_of(name).size_bytes == size_bytes + BUFFER_BYTES


@given(seed=st.integers(0, 1000), scale=st.sampled_from([0, 1e-30, 1e-3, 1, 1e3]))
def test_each_codec_keeps_what_it_promises(seed, scale):
    values = scale * vector(seed)
    decoded = {name: codec_of(name).decode(codec_of(name).encode(values))[0].numpy() for name in CODECS}
    parameters = values.numpy()[:PARAMETERS]
    for found in decoded.values():
        assert np.array_equal(found[PARAMETERS:], values[PARAMETERS:])
    assert np.array_equal(decoded["none"], values)
    assert np.array_equal(decoded["float16"][:PARAMETERS], parameters.astype(np.float16))
    for start in range(0, PARAMETERS, 256):
        block = parameters[start : start + 256]
        assert np.abs(decoded["int8"][start : start + len(block)] - block).max() <= 1.001 * np.abs(block).max() / 254
    signed = np.where(parameters >= 0, 1, -1) * np.abs(parameters).mean()
    assert decoded["sign"][:PARAMETERS] == pytest.approx(signed, rel=1e-5, abs=0)
    least = np.sort(np.abs(parameters))[-61]
    assert np.array_equal(decoded["topk"][:PARAMETERS], np.where(np.abs(parameters) >= least, parameters, 0))


@pytest.mark.parametrize("name", CODECS)
def test_no_codec_hides_a_nan(name):
    values = vector()
    values[5] = torch.nan
    assert codec_of(name).decode(codec_of(name).encode(values))[0].isnan().any()


def carried_by_byte(name, values):
    """The coordinates that each byte of a message is needed for, written out by the documented format."""
    if name == "int8":
        blocks = [range(start, min(start + 256, PARAMETERS)) for start in range(0, PARAMETERS, 256)]
        found = [need for block in blocks for need in [block] * 4 + [[index] for index in block]]
    elif name == "sign":
        found = [range(PARAMETERS)] * 4 + [
            range(start, min(start + 8, PARAMETERS)) for start in range(0, PARAMETERS, 8)
        ]
    else:
        indices = sorted(values[:PARAMETERS].abs().argsort()[-61:].tolist()) if name == "topk" else range(PARAMETERS)
        found = [[index] for index in indices for _ in range({"none": 4, "float16": 2, "topk": 8}[name])]
    return found + [[PARAMETERS + index] for index, width in enumerate([4] * 6 + [8]) for _ in range(width)]


@pytest.mark.parametrize("name", CODECS)
@given(packet_bytes=st.integers(1, 300), data=st.data())
def test_a_lost_packet_removes_exactly_the_coordinates_that_it_carried(name, packet_bytes, data):
    codec, values = codec_of(name), vector()
    starts = data.draw(st.sets(st.sampled_from(range(0, codec.size_bytes, packet_bytes)), min_size=1, max_size=5))
    lost = [(start, min(start + packet_bytes, codec.size_bytes)) for start in sorted(starts)]
    carried = carried_by_byte(name, values)
    gone = sorted({index for start, end in lost for need in carried[start:end] for index in need})

    expected = codec.decode(codec.encode(values))[0].clone()
    expected[gone] = 0
    found, arrived = codec.decode(codec.encode(values), lost)
    assert torch.equal(found, expected)
    assert (~arrived).nonzero().flatten().tolist() == [i for i in gone if name != "topk" or i >= PARAMETERS]


def test_a_coordinate_is_averaged_over_those_who_delivered_it():
    algorithm = Algorithm(settings_of(task={"dataset": blobs(features=2, classes=2)}), SEEDS)
    first = Update(torch.tensor([4.0, 4, 0]), 1, 0, torch.tensor([True, True, False]))
    second = Update(torch.tensor([8.0, 0, 0]), 3, 0, torch.tensor([True, False, False]))
    assert algorithm.mean([first, second]).tolist() == [7, 4, 0]
    assert algorithm.mean([first, second, Update(torch.ones(3), 4, 0)]).tolist() == pytest.approx([4, 1.6, 1])


@pytest.mark.parametrize("kind", ["windowed_gd", "fedavg", "fedasync", "fedbuff"])
@pytest.mark.parametrize(
    ("engine", "transport", "stretch"), [("fast", "raw", 1), ("fast", "raw", 3), ("ns3", "udp", 1)]
)
def test_packets_lost_on_the_air_leave_their_weights_unchanged(kind, engine, transport, stretch):
    lossy = {"background_pattern": "saturated", "attributes": {"ns3::WifiMac::FrameRetryLimit": 1}}
    network = {"engine": engine, "transport": transport, "packet_bytes": 40 * stretch, "on_loss": "partial", **lossy}
    one_update = {"fedavg": {"workers_per_round": 1}, "windowed_gd": {}}.get(kind, {"concurrency": 1})
    table = {
        "task": {"dataset": blobs(features=500, classes=2), "bias": False},
        "workers": {"count": 10, "sample_time_s": [0] + [1.0] * 9 if kind == "windowed_gd" else 0},
        "algorithm": {"kind": kind, **one_update},
        "stop": {"updates": 1},
    }
    result = simulate(**table, messages={"size_bytes": 2000 * stretch}, network=network | {"downlink": "instant"})
    [lost_bytes] = result.transfers.query("outcome == 'partial'").lost_bytes

    found, whole = (
        result.weights["weight"].view(50, 10),
        simulate(**table, network=INSTANT).weights["weight"].view(50, 10),
    )
    missing = (found == 0).all(dim=1)
    assert 40 * stretch * missing.sum() == lost_bytes > 0
    assert torch.equal(found[~missing], whole[~missing])


@pytest.mark.parametrize(("error_feedback", "expected"), [(True, [0.75, 1.0]), (False, [1.3125, 0])])
def test_error_feedback_sends_later_what_was_left_out(error_feedback, expected):
    # The gradient is w - (3, 2). Step 1 sends -3; step 2 sends -2.25, or with feedback the -2 - 2 held back.
    result = two_weights(2, codec="topk", topk_fraction=0.5, error_feedback=error_feedback)
    assert result.weights["weight"].flatten().tolist() == expected


@pytest.mark.parametrize(("size_bytes", "sizes"), [(None, [260, 130]), (1250, [1250, 625])])
def test_a_codec_shrinks_updates_and_not_models(size_bytes, sizes):
    messages = {"codec": "float16", "size_bytes": size_bytes}
    result = simulate(task={"classes": [3, 8]}, messages=messages, network=INSTANT, stop={"rounds": 1})
    assert result.transfers.size_bytes.unique().tolist() == sizes


def test_the_options_of_topk_need_topk():
    with pytest.raises(InputError, match=r'messages\.topk_fraction: only messages\.codec = "topk"'):
        settings_of(messages={"codec": "int8", "topk_fraction": 0.5})


def two_weights(rounds, **messages):
    """The gradient is w - (3, 2), and a step goes a quarter of the way."""
    return simulate(
        task={
            "dataset": (torch.eye(2), torch.tensor([3.0, 2.0])),
            "model": "linear",
            "bias": False,
            "regression": True,
        },
        workers={"count": 1},
        algorithm={"learning_rate": 0.25},
        messages=messages,
        network=INSTANT,
        stop={"rounds": rounds},
    )


def largest(values):
    return values.where(values.abs() == values.abs().max(), 0), 100 * values.abs().max()


@pytest.mark.parametrize(
    ("messages", "expected", "sizes"),
    [
        # Step 1 sends (-2.5, -2.5) and keeps (-0.5, 0.5). Step 2 has (-2.375, -1.375), and sends their mean.
        ({"codec": "sign"}, [1.09375, 1.09375], [5, 5]),
        ({"codec": largest}, [1.3125, 0], [300, 225]),
        ({"codec": largest, "error_feedback": True}, [0.75, 1.0], [300, 400]),
    ],
)
def test_sign_and_a_users_codec_match_a_hand_calculation(messages, expected, sizes):
    result = two_weights(2, **messages)
    assert result.weights["weight"].flatten().tolist() == expected
    assert result.transfers.query("src == 1").size_bytes.tolist() == sizes


@pytest.mark.parametrize(
    ("messages", "second", "sizes"),
    [
        # After step 1 the server has (0.75, 0.5). The worker takes its gradient at what it decodes of that.
        ({"model_codec": "float16"}, [0.75, 0.5], [4, 4]),
        ({"model_codec": "sign"}, [0.625, 0.625], [8, 5]),
        ({"model_codec": "topk", "topk_fraction": 0.5}, [0.75, 0], [8, 8]),
        ({"model_codec": largest}, [0.75, 0], [1, 75]),
    ],
)
def test_a_worker_computes_at_the_model_that_it_decodes(messages, second, sizes):
    result = two_weights(2, **messages)
    assert result.weights["weight"].flatten().tolist() == [0.75 + (3 - second[0]) / 4, 0.5 + (2 - second[1]) / 4]
    assert result.transfers.query("src == 0").size_bytes.tolist() == sizes


@pytest.mark.parametrize("train", [True, False])
def test_a_worker_that_missed_differences_is_sent_them_all_or_the_whole_model(train):
    turns = [1, 1, 2, 1, 1, 1, 1, 2]
    result = simulate(
        task={"classes": [3, 8], "train": train},
        workers={"count": 2},
        algorithm={"kind": "fedavg", "selection": lambda seen: [turns[seen.round - 1]]},
        messages={"model_codec": "topk", "topk_fraction": 0.125},
        network=INSTANT,
        stop={"rounds": 8},
    )
    assert result.transfers.query("src == 0").size_bytes.tolist() == [260, 64, 260, 128, 64, 64, 64, 260]


@pytest.mark.parametrize("kind", ["fedavg", "fedbuff"])
@pytest.mark.parametrize("codec", CODECS[1:])
def test_a_model_learns_with_a_codec_in_both_directions(kind, codec):
    messages = {"codec": codec, "model_codec": codec} | ({"topk_fraction": 0.3} if codec == "topk" else {})
    table = {"task": {"dataset": blobs(), "model": batch_norm_net()}, "workers": {"count": 3}, "stop": {"rounds": 25}}
    run = simulate(**table, algorithm={"kind": kind}, messages=messages, network=INSTANT).run
    assert run.loss < run.initial_loss / 2


def test_any_slice_of_the_weights_can_be_compressed():
    task = {"dataset": blobs(), "model": batch_norm_net()}  # 91 parameters, 16 statistics and a counter.
    algorithm = Algorithm(settings_of(task=task, messages={"codec": "float16"}), SEEDS)
    values = vector()[:108]
    parts = [algorithm.compress(values[part], part) for part in (slice(50), slice(50, 100), slice(100, None))]
    assert [size for _, size in parts] == [2 * 50, 2 * 41 + 4 * 9, 4 * 7 + 8]
    assert torch.equal(torch.cat([part for part, _ in parts]), torch.cat([values[:91].half(), values[91:]]))


def test_a_users_codec_is_refused_where_it_cannot_work():
    with pytest.raises(InputError, match=r"messages\.codec: return the vector"):
        two_weights(1, codec=lambda values: values)
    with pytest.raises(InputError, match=r"messages\.codec: your own is not available with network\.on_loss"):
        settings_of(messages={"codec": largest}, network={"on_loss": "partial"})
