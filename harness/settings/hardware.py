"""Hardware: what each kind of work costs on a device, and the boards that have been measured."""

import functools
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from gradwave.harness.settings.base import Section
from gradwave.harness.settings.profiles import read_part_of_profile

Price = Annotated[float, Field(ge=0, le=1e3)]


class Prices(Section):
    operations: Price = 0.0
    """Seconds for each call of one of torch's operations, however small. Views are free."""
    convolutions: Price = 0.0
    """Further seconds for each pass of a convolution. A gradient takes up to two passes more."""
    lstm_steps: Price = 0.0
    """Seconds for each pass of an LSTM's layer over one time step, apart from its products."""
    matmul_flops: Price
    """Seconds for each floating-point operation in a matrix product."""
    convolution_flops: Price
    """The same in a convolution with one group."""
    grouped_flops: Price
    """The same in a grouped or depthwise convolution."""
    convolution_bytes: Price = 0.0
    """Seconds for each byte of the input and output of a convolution with one group, which it rearranges."""
    written_bytes: Price = 0.0
    """Seconds for each byte that any operation writes."""
    serial_values: Price = 0.0
    """Further seconds for each value that is pooled or drawn for dropout, which torch does one at a time."""


class Hardware(Section):
    prices_s: Prices
    """The time that each kind of work takes."""
    station_cap_bps: Annotated[float, Field(ge=1e3, le=1e12)] | None = None
    """The most that the device's bus and driver pass on over Wi-Fi. By default there is no cap."""


# benchmarks/boards/fit.py derives these from the measurements, which docs/reference/trust.md credits.
_PRICES_S: dict[str, dict[str, float]] = {
    "raspberry-pi-4": {
        "operations": 0.000121,
        "lstm_steps": 0.00109,
        "matmul_flops": 2.21e-11,
        "convolution_flops": 4.56e-11,
        "grouped_flops": 2.75e-09,
        "convolution_bytes": 1.86e-09,
        "written_bytes": 2.05e-09,
    },
    "raspberry-pi-5": {
        "operations": 5.73e-05,
        "lstm_steps": 0.000516,
        "matmul_flops": 9.39e-12,
        "convolution_flops": 2.62e-11,
        "grouped_flops": 1.71e-09,
        "convolution_bytes": 1.72e-10,
        "written_bytes": 1e-09,
    },
    "jetson-nano": {
        "operations": 0.000121,
        "lstm_steps": 0.00109,
        "matmul_flops": 4.24e-12,
        "convolution_flops": 4.24e-12,
        "grouped_flops": 4.24e-12,
        "convolution_bytes": 3.91e-11,
        "written_bytes": 1.17e-10,
    },
}
_CAPS_BPS = {"raspberry-pi-4": 92e6, "raspberry-pi-5": 226e6}
"""The medians of the published iperf3 results for each board's own radio. The Jetson Nano has none."""

BOARDS = ("generic", *_PRICES_S)


@functools.cache
def board(name: str) -> Hardware:
    prices = Prices(**_PRICES_S["raspberry-pi-5" if name == "generic" else name])
    return Hardware(prices_s=prices, station_cap_bps=_CAPS_BPS.get(name))


def read_hardware(value: Any, folder: Path) -> str | Hardware:
    """A board's name stays as it is. A profile's file is read here, so the stored settings hold its content."""
    if isinstance(value, Hardware) or (isinstance(value, str) and value in BOARDS):
        return value
    if not isinstance(value, str | dict):
        raise ValueError(f"{value!r} is not hardware; give {', '.join(BOARDS)}, a profile's file, or a list of these")
    return read_part_of_profile(Hardware, value, folder, BOARDS)
