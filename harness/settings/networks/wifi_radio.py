"""The settings of a Wi-Fi cell's radios, and the `Radio` of each node that they come to."""

import contextlib
import itertools
import math
import re
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator

from gradwave.harness.settings.base import Whole, check_length, is_number
from gradwave.harness.settings.networks import wifi_rates
from gradwave.harness.settings.networks.base import Attributes, NetworkSettings
from gradwave.harness.settings.networks.wifi_rates import STANDARDS, Options, Standard, rates_of
from gradwave.harness.support.errors import InputError

RETRY_LIMIT = "ns3::WifiMac::FrameRetryLimit"
RADIO_KEYS = (
    *("standard", "rate_bps", "rate_control", "band_hz", "channel_width_hz", "spatial_streams", "guard_interval_s"),
    *("aggregate_bytes", "amsdu_bytes", "sensitivity_dbm"),
)

_NOISE_DBM = -93.97
"""In 20 MHz, with a noise figure of 7 dB."""
_SENSITIVITY_DBM = -92
_NS3_AMPDU_BYTES = 65_535
_LONGEST_HT_AMSDU_BYTES = 4065
"""An 802.11n A-MPDU holds MPDUs of up to 4,095 bytes."""


def _one_or_each(kind: type, lowest: float, highest: float) -> PlainValidator:
    def number(value: Any) -> Any:
        if not is_number(value) or value != kind(value):
            raise ValueError(f"{value!r} is not a {'whole ' * (kind is int)}number; give one, or one for each worker")
        if not lowest < value <= highest:
            raise ValueError(
                f"{value:g} must be " + (f"above {lowest:g}" if value <= lowest else f"at most {highest:g}")
            )
        return kind(value)

    return PlainValidator(lambda value: [number(item) for item in value] if isinstance(value, list) else number(value))


class RadioSettings(NetworkSettings):
    standard: Standard = "802.11ax"
    """802.11n, ac and ax aggregate frames. With `rate_bps`, the default is the oldest standard that has that rate."""
    rate_bps: Annotated[float | list[float], _one_or_each(float, 0, 1e12)] | None = None
    """One of the standard's rates, or a list with that of each worker's link. It implies a `constant` rate, which is
    otherwise 1e6 on 802.11b and the highest on the others."""
    rate_control: Literal["constant", "ideal", "minstrel", "thompson", "aarf"] = "ideal"
    """ns-3's rate manager. All but `constant` choose the rate themselves."""
    band_hz: Annotated[float, Field(gt=0, le=1e12)] | None = None
    """2.4e9 for 802.11b and g, and 5e9 for the others. 802.11n also has 2.4e9, and 802.11ax 2.4e9 and 6e9."""
    channel_width_hz: Annotated[float, Field(gt=0, le=1e12)] = 20e6
    """20e6 or 40e6 for 802.11n, and at 2.4 GHz; otherwise also 80e6 or 160e6 for ac and ax."""
    spatial_streams: Annotated[int | list[int], _one_or_each(int, 0, 4)] = 1
    """Antennas and streams, for 802.11n, ac and ax. A list gives each worker's, and the access point has the most."""
    guard_interval_s: Annotated[float, Field(gt=0, le=1e9)] | None = None
    """400e-9 or 800e-9 for 802.11n and ac; 800e-9, 1600e-9 or 3200e-9 for ax. By default that of `rate_bps`, or else
    the shortest."""
    aggregate_bytes: Annotated[Whole, Field(ge=0)] | None = None
    """The longest A-MPDU; 0 for none. By default 65,535 on 802.11n, 1,048,575 on ac, 6,500,631 on ax."""
    amsdu_bytes: Annotated[Whole, Field(ge=0)] | None = None
    """The longest A-MSDU; 0 for none. By default 3,839 on 802.11ac and ax, unless `aggregate_bytes` is less."""
    sensitivity_dbm: Annotated[float, Field(ge=_SENSITIVITY_DBM, le=-82)] | None = None
    """The weakest frame that a radio detects. By default -92 at 20 MHz, and 3 dB more for each doubled width."""
    attributes: Attributes = {}
    """ns-3 attribute defaults, such as `{ "ns3::WifiMac::FrameRetryLimit" = 65535 }`."""

    @property
    def width_mhz(self) -> int:
        return round(self.channel_width_hz / 1e6)

    @property
    def aggregates(self) -> bool:
        return self.standard not in wifi_rates.LEGACY

    @property
    def reference_loss_db(self) -> float:
        """The free-space loss over the first metre, at 2.4, 5.15 or 5.955 GHz."""
        return {2.4e9: 40.05, 5e9: 46.68, 6e9: 47.95}[self._band_hz]

    @property
    def band_name(self) -> str:
        """As in ns-3's BAND_2_4GHZ."""
        return f"{self._band_hz / 1e9:g}".replace(".", "_")

    @property
    def detection_dbm(self) -> float:
        return self.sensitivity_dbm or _SENSITIVITY_DBM + 3 * math.log2(self.width_mhz / 20)

    @property
    def radio(self) -> Any:
        """That of the server, and of the nodes that do not train: the most streams, and the highest rate."""
        links = self._links()
        streams, rate_bps = max(links, key=lambda link: link[1])
        return self._radio(max(links)[0], *self._match(streams, rate_bps))

    def radios(self, nodes: int) -> list[Any]:
        """For every node."""
        links, server = self._links(), self.radio
        if len(links) == 1:
            return [server] * nodes
        own = {link: self._radio(link[0], *self._match(*link)) for link in set(links)}
        return [server, *map(own.get, links)] + [server] * (nodes - len(links) - 1)

    @property
    def highest_rate_bps(self) -> float:
        """Of the standard, with these streams and this width."""
        return rates_of(self.radio)[-1].rate_bps

    @property
    def link_rates_bps(self) -> list[float]:
        """Each worker's, or one for all; 0 under rate control."""
        return [rate_bps for _, rate_bps in self._links()]

    @property
    def nominal_rate_bps(self) -> float:
        """What a load is a share of: the highest that any link may have."""
        return float(self.radio.rate_bps or self.highest_rate_bps)

    @property
    def _options(self) -> Options:
        return STANDARDS[self.standard]

    @property
    def _band_hz(self) -> float:
        return self.band_hz or self._options.bands_hz[0]

    def _links(self) -> list[tuple[int, float]]:
        """The streams and the rate of each worker, or one pair for all. The rate is 0 under rate control."""
        streams = self.spatial_streams if isinstance(self.spatial_streams, list) else [self.spatial_streams]
        rates_bps = self.rate_bps if isinstance(self.rate_bps, list) else [self.rate_bps or 0]
        pairs = zip(itertools.cycle(streams), itertools.cycle(rates_bps))
        return list(itertools.islice(pairs, max(len(streams), len(rates_bps))))

    def _radio(self, streams: int, guard_ns: int, rate_bps: float = 0) -> Any:
        # A preamble is detected 4 dB over noise and interference, or at the SNR that the sensitivity leaves it.
        gain = min(self._links())[0] / (self.width_mhz / 20)
        snr_db = self.detection_dbm - _NOISE_DBM + 10 * math.log10(gain)
        return wifi_rates.radio(
            self.standard,
            band_hz=self._band_hz,
            width_hz=self.channel_width_hz,
            streams=streams,
            guard_ns=guard_ns,
            rate_bps=rate_bps,
            ampdu_bytes=(self.aggregate_bytes or 0) * self.aggregates,
            amsdu_bytes=self.amsdu_bytes or 0,
            sensitivity_dbm=self.detection_dbm,
            detection_db=min(4.0, round(snr_db, 1)),
        )

    def _match(self, streams: int, rate_bps: float) -> tuple[int, float]:
        """The guard interval and the exact rate that a quoted rate stands for.

        A rate that several modes have is that of the most streams, and then that of the 800 ns guard interval.
        """
        guards_ns = [round(self.guard_interval_s * 1e9)] if self.guard_interval_s else self._options.guards_ns
        if not rate_bps:
            return guards_ns[0], 0
        rates = [(guard_ns, rate) for guard_ns in guards_ns for rate in rates_of(self._radio(streams, guard_ns))]
        # The newer standards' rates are quoted rounded, as in 143.4e6.
        tolerance = 0.005 if self.aggregates else 0
        for guard_ns, rate in sorted(rates, key=lambda pair: (-pair[1].streams, pair[0] != 800)):
            if math.isclose(rate.rate_bps, rate_bps, rel_tol=tolerance):
                return guard_ns, rate.rate_bps
        usual = (rate for guard_ns, rate in rates if (guard_ns, rate.streams) == (guards_ns[0], streams))
        choices = ", ".join(f"{rate.rate_bps / 1e6:.4g}e6" for rate in usual)
        raise InputError(f"network.rate_bps: {self.standard} has no rate of {rate_bps:g}; choose {choices}")

    def _settle_radio(self, workers: int, needs_ax: bool) -> None:
        for key in ("rate_bps", "spatial_streams"):
            check_length(f"network.{key}", getattr(self, key), workers)
        names_a_mode = any("ConstantRateWifiManager" in name for name in self.attributes)
        if (self.rate_bps or names_a_mode) and "rate_control" not in self.model_fields_set:
            self.rate_control = "constant"
        if "standard" not in self.model_fields_set:
            self._choose_standard(needs_ax)
        self._check_standard()
        self._check_channel_attribute()
        if self.aggregates:
            if self.aggregate_bytes is None:
                self.aggregate_bytes = self._options.longest_ampdu_bytes
            if self.amsdu_bytes is None:
                usual_bytes = self._options.usual_amsdu_bytes
                self.amsdu_bytes = usual_bytes if self.aggregate_bytes > usual_bytes else 0
        if self.rate_control == "constant":
            self._settle_rates()

    def _choose_standard(self, needs_ax: bool) -> None:
        """The default gives way to the first that has what is set. If none has, the default's complaint stands."""
        order = list(STANDARDS) if self.rate_bps else list(reversed(STANDARDS))
        for standard in () if needs_ax else order:
            self.standard = standard
            with contextlib.suppress(InputError):
                return self._check_standard()
        self.standard = "802.11ax"

    def _check_standard(self) -> None:
        options, standard = self._options, self.standard
        if not self.aggregates:
            idle = {
                "aggregate_bytes": _NS3_AMPDU_BYTES,
                "amsdu_bytes": 0,
            }  # As these stand in any older cell's settings.
            keys = [key for key, value in idle.items() if getattr(self, key) != value]
            self._refuse(("channel_width_hz", "spatial_streams", *keys), self._written("standard"))
        elif (self.aggregate_bytes or 0) > (longest := options.longest_ampdu_bytes):
            raise InputError(f"network.aggregate_bytes: an A-MPDU of {standard} holds at most {longest:,} bytes")
        if self._band_hz not in options.bands_hz:
            choices = ", ".join(f"{band_hz / 1e9:g}e9" for band_hz in sorted(options.bands_hz))
            raise InputError(f"network.band_hz: {standard} has {choices}")
        low_band = self.aggregates and self._band_hz == 2.4e9
        if self.channel_width_hz / 1e6 not in (widths_mhz := options.widths_mhz[: 2 if low_band else None]):
            choices = ", ".join(f"{mhz}e6" for mhz in widths_mhz)
            raise InputError(f"network.channel_width_hz: {standard} has {choices}" + " at 2.4 GHz" * low_band)
        if self.guard_interval_s and round(self.guard_interval_s * 1e9, 3) not in options.guards_ns:
            choices = ", ".join(f"{guard_ns}e-9" for guard_ns in options.guards_ns)
            raise InputError(f"network.guard_interval_s: {standard} has {choices}")
        longest, within = 7935 if low_band else options.longest_amsdu_bytes, ""
        if standard == "802.11n" and self.aggregate_bytes != 0:
            longest, within = _LONGEST_HT_AMSDU_BYTES, ", unless network.aggregate_bytes = 0"
        if (self.amsdu_bytes or 0) > longest:
            raise InputError(f"network.amsdu_bytes: an A-MSDU of {standard} holds at most {longest:,} bytes{within}")
        self._check_rate_control()
        for link in set(self._links()):
            self._match(*link)

    def _check_rate_control(self) -> None:
        if self.rate_control != "constant":
            self._refuse(("rate_bps",), self._written("rate_control"))
        if self.rate_control == "aarf" and self.aggregates:
            raise InputError(f'network.rate_control: "aarf" is too old for {self.standard}; use "ideal"')
        if self.rate_control == "minstrel" and self.standard == "802.11ax":
            raise InputError(
                'network.rate_control: "minstrel" stalls good links on 802.11ax, for which Linux has no Minstrel '
                'either; use "thompson" or "ideal", or set network.standard = "802.11ac"'
            )
        if self.rate_control == "minstrel" and RETRY_LIMIT in self.attributes:
            raise InputError(
                f'network.attributes: {RETRY_LIMIT} has no effect under network.rate_control = "minstrel", '
                'which has its own retry chain; remove it, or use "thompson" or "ideal"'
            )

    def _check_channel_attribute(self) -> None:
        """Path loss, noise and rates follow from the settings, so the attribute may only choose the channel."""
        name = "ns3::WifiPhy::ChannelSettings"
        found = re.search(r",\s*(\d+)\s*,\s*BAND_(\w+)GHZ", str(self.attributes.get(name)))
        if found and (found[2] != self.band_name or int(found[1]) not in (0, 22, self.width_mhz)):
            raise InputError(
                f"network.attributes: {name} names another band or width than the cell's; "
                "set network.band_hz and network.channel_width_hz"
            )

    def _settle_rates(self) -> None:
        links = self._links()
        if self.rate_bps:
            exact = {link: self._match(*link)[1] for link in set(links)}
        else:
            guard_ns, _ = self._match(streams=1, rate_bps=0)
            at = 0 if self.standard == "802.11b" else -1
            exact = {link: rates_of(self._radio(link[0], guard_ns))[at].rate_bps for link in set(links)}
        rates_bps = [exact[link] for link in links]
        self.rate_bps = rates_bps if isinstance(self.rate_bps, list) or len(set(rates_bps)) > 1 else rates_bps[0]
