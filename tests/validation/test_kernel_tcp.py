"""The simulated TCP against figures recorded from the Linux kernel's CUBIC, over the same MAC."""

from gradwave.validation import kernel_tcp


def test_rounds_and_uploads_take_as_long_as_over_the_kernels_tcp():
    checks = kernel_tcp.measure(quick=True, jobs=1)
    assert len(checks) == 2 * len(kernel_tcp.CELLS) + 1
    assert [(check.case, check.error) for check in checks if check.verdict != "pass"] == []
