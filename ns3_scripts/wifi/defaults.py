"""The Wi-Fi settings, said in ns-3's attribute defaults, so that a user's `attributes` can override any of them."""

import math

from gradwave.harness.settings.networks.wifi import WifiSettings
from gradwave.harness.settings.networks.wifi_rates import rates_of
from gradwave.ns3_scripts.simulator.state import Defaults
from gradwave.ns3_scripts.simulator.tcp import tcp_defaults

_SUPPLY_V = 3
_BUFFER_BYTES = 4 * 2**20
"""The most to which Linux grows a send buffer."""
_CONSTANT = "ConstantRateWifiManager"
_MU_EDCA = {"Bk": (15, 511, 1023), "Be": (8, 511, 1023), "Vi": (5, 31, 127), "Vo": (5, 31, 127)}
"""The AIFSN, CWmin and CWmax of a station that has lately been triggered, as OpenWrt announces them."""


def bridge_defaults(wifi: WifiSettings) -> Defaults:
    """Those that hold for a user's own devices too."""
    tcp = tcp_defaults(wifi.packet_bytes, _BUFFER_BYTES) if wifi.tcp.stack == "ns3" else {}
    return _mac(wifi) | tcp | _instruments(wifi)


def _mac(wifi: WifiSettings) -> Defaults:
    # The bridge keeps the MAC's queue short, and nothing is to vanish from it.
    defaults: Defaults = {"WifiMacQueue::MaxSize": "100000p", "WifiMacQueue::MaxDelay": "1000000000s"}
    for kind, size_bytes in (("Ampdu", wifi.aggregate_bytes), ("Amsdu", wifi.amsdu_bytes)):
        if size_bytes is not None:
            defaults |= {f"WifiMac::{category}_Max{kind}Size": size_bytes for category in ("BK", "BE", "VI", "VO")}
    return defaults | ({"WifiRemoteStationManager::RtsCtsThreshold": 0} if wifi.rts_cts else {})


def _instruments(wifi: WifiSettings) -> Defaults:
    defaults: Defaults = {"PcapFileWrapper::CaptureSize": 256} if wifi.pcap else {}  # Payloads are all zeros.
    if power := wifi.radio_power_w:
        watts = {"Tx": power.transmit, "Rx": power.receive, "Idle": power.idle, "CcaBusy": power.idle}
        defaults |= {f"WifiRadioEnergyModel::{state}CurrentA": w / _SUPPLY_V for state, w in watts.items()}
    return defaults


def cell_defaults(wifi: WifiSettings) -> Defaults:
    """Those of the built-in cell."""
    defaults: Defaults = {
        "LogDistancePropagationLossModel::Exponent": wifi.path_loss_exponent,
        "LogDistancePropagationLossModel::ReferenceLoss": wifi.reference_loss_db,
    }
    if isinstance(wifi.tx_power_dbm, float):
        defaults |= {f"WifiPhy::TxPower{end}": wifi.tx_power_dbm for end in ("Start", "End")}
    if wifi.nakagami_m:
        defaults |= {f"NakagamiPropagationLossModel::m{zone}": wifi.nakagami_m for zone in range(3)}
    if wifi.access_point:
        defaults["StaWifiMac::MaxMissedBeacons"] = 10**8  # A worker that leaves finds its association on return.
    return defaults | _radio(wifi) | (_ofdma() if wifi.ofdma else {})


def _radio(wifi: WifiSettings) -> Defaults:
    radio = wifi.radio
    # The spectrum PHY, which OFDMA needs, detects a frame by its power in the primary 20 MHz alone.
    share_db = 10 * math.log10(wifi.width_mhz / 20) if wifi.ofdma else 0
    defaults: Defaults = {
        "ThresholdPreambleDetectionModel::MinimumRssi": radio.sensitivity_dbm - share_db,
        "ThresholdPreambleDetectionModel::Threshold": radio.detection_db,
    }
    if wifi.rate_bps:  # Where links differ, only broadcasts go by this.
        lowest_bps = min(wifi.link_rates_bps)
        rate = min(reversed(rates_of(radio)), key=lambda rate: abs(rate.rate_bps - lowest_bps))
        defaults |= {f"{_CONSTANT}::DataMode": rate.mode, f"{_CONSTANT}::ControlMode": rate.response}
    if wifi.aggregates:
        defaults |= {
            "WifiPhy::ChannelSettings": f"{{0, {wifi.width_mhz}, BAND_{wifi.band_name}GHZ, 0}}",
            "WifiPhy::Antennas": radio.streams,
            "WifiPhy::MaxSupportedTxSpatialStreams": radio.streams,
            "WifiPhy::MaxSupportedRxSpatialStreams": radio.streams,
            "HtConfiguration::ShortGuardIntervalSupported": radio.guard_ns == 400,
            "HeConfiguration::GuardInterval": f"{max(800, radio.guard_ns)}ns",
        }
    return defaults


def _ofdma() -> Defaults:
    defaults: Defaults = {
        "RrMultiUserScheduler::NStations": 8,
        "MultiUserScheduler::AccessReqInterval": "2ms",  # Or it would trigger uplinks only after a downlink.
        # With polling, an access point that has nothing to send polls again and again, and never grants an uplink.
        "RrMultiUserScheduler::EnableBsrp": False,
        "QosFrameExchangeManager::SetQueueSize": True,
        "WifiDefaultAckManager::DlMuAckSequenceType": "DL_MU_AGGREGATE_TF",
    }
    for category, parameters in _MU_EDCA.items():
        for name, value in zip(("Aifsn", "CwMin", "CwMax"), parameters, strict=True):
            defaults[f"HeConfiguration::Mu{category}{name}"] = value
        defaults[f"HeConfiguration::{category}MuEdcaTimer"] = "2088960us"
    return defaults
