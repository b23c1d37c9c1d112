"""A fading scenario: workers along a street, with ns-3's path loss and then its Nakagami fading.

gradwave run examples/fading_scenario.toml
"""

from ns import ns


def build(cell, length_m=100.0, nakagami_m=1.0):
    """Place the nodes, and return the loss models in the order in which a signal meets them."""
    for node in range(cell.workers + 1):  # Node 0 is the server.
        place = ns.CreateObject[ns.ConstantPositionMobilityModel]()
        place.SetPosition(ns.Vector(length_m * node / cell.workers, 0, 0))
        cell.nodes.Get(node).AggregateObject(place)

    path_loss = ns.CreateObject[ns.LogDistancePropagationLossModel]()
    path_loss.SetAttribute("Exponent", ns.DoubleValue(3.0))
    path_loss.SetAttribute("ReferenceLoss", ns.DoubleValue(40.0))  # dB, at 1 m

    fading = ns.CreateObject[ns.NakagamiPropagationLossModel]()
    for distance_range in ("m0", "m1", "m2"):
        fading.SetAttribute(distance_range, ns.DoubleValue(nakagami_m))
    return [path_loss, fading]
