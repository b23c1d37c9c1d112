"""The checks against real hardware, on the fast engine. The full `gradwave validate` has them on ns-3 too."""

import pytest

from gradwave.validation import picture, wifi_hardware


@pytest.mark.parametrize(
    ("part", "judged"),
    [
        (wifi_hardware.ath9k, 24),
        (wifi_hardware.unequal_stations, 3),
        (wifi_hardware.wifi_5, 1),
        (wifi_hardware.sent_twice, 1),
    ],
)
def test_the_simulation_agrees_with_the_measurements(part, judged, tmp_path):
    checks = list(part("fast", jobs=1))
    assert [check.verdict for check in checks if check.verdict != "shown"] == ["pass"] * judged
    if part is wifi_hardware.ath9k:
        picture.draw(checks, tmp_path / "hardware.png")
        assert (tmp_path / "hardware.png").read_bytes().startswith(b"\x89PNG")
