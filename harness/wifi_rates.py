"""The data rates of each 802.11 standard, under the names that ns-3 gives their modes."""

LEGACY = ("802.11b", "802.11a", "802.11g")

_DSSS_MBPS = (1, 2, 5.5, 11)
_OFDM_MBPS = (6, 9, 12, 18, 24, 36, 48, 54)
_BITS_PER_SUBCARRIER = (1 / 2, 1, 3 / 2, 2, 3, 4, 9 / 2, 5, 6, 20 / 3, 15 / 2, 25 / 3)
"""By modulation and coding scheme (MCS), after coding."""
_SUBCARRIERS = {
    "802.11n": {20: 52, 40: 108},
    "802.11ac": {20: 52, 40: 108, 80: 234, 160: 468},
    "802.11ax": {20: 234, 40: 468, 80: 980, 160: 1960},
}
_FORBIDDEN_VHT = {(20, 1, 9), (20, 2, 9), (20, 4, 9), (80, 3, 6), (160, 3, 9)}
"""(MHz, streams, MCS) for which 802.11ac has no whole number of bits for each symbol and encoder."""


def widths_mhz(standard: str) -> list[int]:
    return list(_SUBCARRIERS.get(standard, [20]))


def modes(standard: str, width_mhz: int = 20, streams: int = 1) -> dict[float, str]:
    """Mode names by rate in bit/s, slowest first. The newer standards use a guard interval of 800 ns.

    >>> modes("802.11b")[5.5e6], modes("802.11ac", 80)[390e6]
    ('DsssRate5_5Mbps', 'VhtMcs9')
    """
    if standard in LEGACY:
        prefix = {"802.11b": "Dsss", "802.11a": "Ofdm", "802.11g": "ErpOfdm"}[standard]
        rates_mbps = _DSSS_MBPS if standard == "802.11b" else _OFDM_MBPS
        return {mbps * 1e6: f"{prefix}Rate{mbps}Mbps".replace(".", "_") for mbps in rates_mbps}
    prefix, count, symbol_ns = {
        "802.11n": ("Ht", 8, 4000),
        "802.11ac": ("Vht", 10, 4000),
        "802.11ax": ("He", 12, 13600),
    }[standard]
    first = 8 * (streams - 1) if standard == "802.11n" else 0
    subcarriers = _SUBCARRIERS[standard][width_mhz] * streams
    return {
        float(round(_BITS_PER_SUBCARRIER[mcs] * subcarriers * 10**9 / symbol_ns)): f"{prefix}Mcs{first + mcs}"
        for mcs in range(count)
        if standard != "802.11ac" or (width_mhz, streams, mcs) not in _FORBIDDEN_VHT
    }
