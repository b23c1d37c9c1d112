"""The cellular network's rows of `gradwave validate`."""

import pytest

from gradwave.validation import cellular, lte


def test_the_cellular_network_agrees_with_its_formulas():
    checks = cellular.measure(quick=True, jobs=1)
    assert len(checks) > 30 and [check for check in checks if check.verdict not in ("pass", "within noise")] == []


@pytest.mark.long
def test_saturated_lte_carries_its_transport_blocks_less_the_headers():
    # 3GPP TS 36.213 gives 75,376 bits a millisecond at the highest rate, and 19,848 at MCS 12.
    assert [lte._lte_mbps(1, 50), lte._lte_mbps(1, 300)] == pytest.approx([75.376 * 0.975, 19.848 * 0.975], rel=0.01)
