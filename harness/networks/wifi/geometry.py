"""The nodes of a Wi-Fi cell: who they are, where they start, and what reaches each from the others.

Both engines, the notes and the report take the cell from here.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradwave.harness.networks.places import disc_m, noise_dbm, ring_m
from gradwave.harness.settings.networks.wifi import WifiSettings
from gradwave.harness.settings.networks.wifi_parts import Wall
from gradwave.harness.support.seeds import Seeds

Role = Literal["server", "worker", "station", "neighbour", "neighbour_station"]
Floats = NDArray[np.float64]

_NOISE_FIGURE_DB = 7.0


@dataclass(frozen=True)
class Geometry:
    """Nodes are in the order of their numbers: the server, the workers, the stations, and each neighbouring cell.

    The methods take node numbers, or arrays of them that broadcast. They leave out fading and movement.

    Attributes:
        centres: For each node, the first node of its cell.
        positions_m: A row of x, y and z for each node.
        extra_loss_db: Of walls and shadowing, for each pair; None where there are neither.
        reference_loss_db: Over the first metre.
        noise_dbm: Over the width of the channel.
        sensitivity_dbm: A radio neither decodes nor defers to a frame that is weaker than this.
    """

    roles: list[Role]
    centres: list[int]
    positions_m: Floats
    tx_powers_dbm: Floats
    extra_loss_db: Floats | None
    reference_loss_db: float
    exponent: float
    noise_dbm: float
    sensitivity_dbm: float

    def distance_m(self, a: ArrayLike, b: ArrayLike) -> Floats:
        apart_m = self.positions_m[np.asarray(a)] - self.positions_m[np.asarray(b)]
        return np.asarray(np.linalg.norm(apart_m, axis=-1))

    def loss_db(self, a: ArrayLike, b: ArrayLike) -> Floats:
        extra_db = 0.0 if self.extra_loss_db is None else self.extra_loss_db[np.asarray(a), np.asarray(b)]
        decades = np.log10(np.maximum(1.0, self.distance_m(a, b)))
        return np.asarray(self.reference_loss_db + 10 * self.exponent * decades + extra_db)

    def received_dbm(self, src: ArrayLike, dst: ArrayLike) -> Floats:
        return np.asarray(self.tx_powers_dbm[np.asarray(src)] - self.loss_db(src, dst))

    def snr_db(self, src: ArrayLike, dst: ArrayLike) -> Floats:
        return self.received_dbm(src, dst) - self.noise_dbm


def geometry_of(wifi: WifiSettings, workers: int, seeds: Seeds) -> Geometry:
    points = [*(wifi.positions_m or _layout_m(wifi, workers, seeds)), *wifi.stations_m]
    roles: list[Role] = ["server"]
    roles += ["worker"] * workers
    roles += ["station"] * len(wifi.stations_m)
    centres = [0] * len(points)
    for neighbour in wifi.neighbours:
        centres += [len(points)] * (1 + neighbour.stations)
        roles.append("neighbour")
        roles += ["neighbour_station"] * neighbour.stations
        centre_m = neighbour.position_m
        around_m = (ring_m(neighbour.radius_m, neighbour.stations) + centre_m[:2]).tolist()
        points += [centre_m, *(point + centre_m[2:] for point in around_m)]
    positions_m = np.array([[*point, 0.0][:3] for point in points])
    width_hz = 22e6 if wifi.standard == "802.11b" else wifi.channel_width_hz
    return Geometry(
        roles,
        centres,
        positions_m,
        np.array(wifi.tx_powers_dbm(workers)),
        _extra_loss_db(wifi, positions_m, seeds) if wifi.walls or wifi.shadowing_db else None,
        wifi.reference_loss_db,
        wifi.path_loss_exponent,
        noise_dbm(width_hz, _NOISE_FIGURE_DB),
        wifi.detection_dbm,
    )


def _layout_m(wifi: WifiSettings, workers: int, seeds: Seeds) -> list[list[float]]:
    if wifi.layout == "disc":
        draws = [seeds.generator("position", worker).random(2) for worker in range(1, workers + 1)]
        return [[0.0, 0.0], *disc_m(wifi.radius_m, np.array(draws)).tolist()]
    return [[0.0, 0.0], *ring_m(wifi.radius_m if wifi.layout == "ring" else 0.0, workers).tolist()]


def _extra_loss_db(wifi: WifiSettings, positions_m: Floats, seeds: Seeds) -> Floats:
    loss_db = np.zeros((len(positions_m),) * 2)
    plan_m = positions_m[:, :2]
    # A node draws for those numbered before it, so that more workers leave the first ones' links as they were.
    for node in range(1, len(plan_m)):
        loss_db[node, :node] = wifi.shadowing_db * seeds.generator("shadowing", node).standard_normal(node)
        for wall in wifi.walls:
            loss_db[node, :node] += wall.loss_db * _crosses(plan_m[node], plan_m[:node], wall)
    return loss_db + loss_db.T


def _crosses(a: Floats, b: Floats, wall: Wall) -> NDArray[np.bool_]:
    """Whether the wall lies between a and each b. A point on a line counts as being on its right.

    So a signal through the joint of two walls is weakened by one of them.

    >>> halves = [Wall(from_m=[1, 0], to_m=[1, y], loss_db=3) for y in (-1, 1)]
    >>> sum(_crosses(np.zeros(2), np.array([[2, 0], [2, 1], [2, 3], [0.5, 0]]), wall) for wall in halves).tolist()
    [1, 1, 0, 0]
    """

    def is_left(start: Floats, end: Floats, point: Floats) -> NDArray[np.bool_]:
        along, aside = end - start, point - start
        return np.asarray(along[..., 0] * aside[..., 1] > along[..., 1] * aside[..., 0])

    one, other = np.array(wall.from_m), np.array(wall.to_m)
    return np.asarray((is_left(one, other, a) != is_left(one, other, b)) & (is_left(a, b, one) != is_left(a, b, other)))
