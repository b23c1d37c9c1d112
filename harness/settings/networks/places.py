"""Positions and transmit powers, as Wi-Fi and cellular both take them."""

from typing import Any

from pydantic import PlainValidator

from gradwave.harness.settings.base import is_number
from gradwave.harness.support.errors import InputError


def _is_point(point: Any, lengths: tuple[int, ...] = (2, 3)) -> bool:
    return isinstance(point, list) and len(point) in lengths and all(is_number(x) and abs(x) < 1e8 for x in point)


def point(*lengths: int) -> PlainValidator:
    def validate(point: Any) -> list[float]:
        if not _is_point(point, lengths):
            raise ValueError(f"must be [x, y]{' or [x, y, z]' if 3 in lengths else ''} in metres")
        return [float(x) for x in point]

    return PlainValidator(validate)


def points(order: str = "") -> PlainValidator:
    def validate(points: Any) -> list[list[float]]:
        if not isinstance(points, list) or not all(map(_is_point, points)):
            raise ValueError(f"must be a list of [x, y] or [x, y, z] in metres{order}")
        return [[float(x) for x in point] for point in points]

    return PlainValidator(validate)


def check_positions(positions_m: list[list[float]], workers: int) -> None:
    if len(positions_m) != workers + 1:
        raise InputError(
            f"network.positions_m: {len(positions_m)} positions for a server and {workers} workers; "
            f"give {workers + 1}, the server first"
        )


def check_powers(powers_dbm: object, workers: int) -> None:
    if isinstance(powers_dbm, list) and len(powers_dbm) not in (workers, workers + 1):
        raise InputError(
            f"network.tx_power_dbm: {len(powers_dbm)} values for {workers} workers; "
            f"give {workers}, or {workers + 1} with the server's first"
        )
