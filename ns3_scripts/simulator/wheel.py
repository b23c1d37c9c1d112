"""The installed `ns3` wheel: compiling against it, and its stock Python bindings."""

import contextlib
import importlib.metadata
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from gradwave.harness.support.errors import GradwaveError, InputError
from gradwave.harness.support.native import show_cppyy_its_headers
from gradwave.harness.support.platforms import NS3_VERSION, missing_ns3
from gradwave.harness.support.signals import keeping_crash_handlers
from gradwave.harness.usercode.fingerprint import is_library
from gradwave.harness.usercode.references import Reference

# Those that the wheel was built with. Its .pc files hold wrong paths, so they are no help.
_DEFINES = ("NDEBUG", "__LINUX__", "NS3_BUILD_PROFILE_RELEASE", "NS3_LOG_ENABLE", "NS3_ASSERT_ENABLE")
_blamed = [""]  # The settings of the blocks that are open, innermost last.


def ns3_folder() -> Path:
    try:
        wheel = importlib.metadata.distribution("ns3")
    except importlib.metadata.PackageNotFoundError:
        raise missing_ns3() from None
    if not wheel.version.startswith(NS3_VERSION):
        raise GradwaveError(
            f"gradwave needs ns-3 {NS3_VERSION}, and {wheel.version} is installed; "
            f"pip install 'ns3=={NS3_VERSION}.post0'"
        )
    return Path(str(wheel.locate_file("ns3"))).resolve()


def ns3_flags(*modules: str) -> tuple[str, ...]:
    """Compiler and linker flags for code that uses these ns-3 modules."""
    root = ns3_folder()
    libraries = root / "lib64" if (root / "lib64").is_dir() else root / "lib"
    return (
        *(f"-D{name}" for name in _DEFINES),
        f"-I{root / 'include'}",
        f"-L{libraries}",
        *("-Xlinker", f"-rpath={libraries}"),
        "-Wl,--no-as-needed",  # Some modules are used only by name, through ns-3's attribute system.
        *(f"-lns{NS3_VERSION}-{module}" for module in modules),
    )


def stock_bindings() -> Any:
    """`from ns import ns`, with what it prints kept from the terminal. The first call takes about ten seconds."""
    ns3_folder()
    show_cppyy_its_headers()
    with contextlib.redirect_stdout(io.StringIO()), keeping_crash_handlers():
        from ns import ns
    return ns


def call_scenario(scenario: Reference, cell: object, options: dict[str, Any]) -> Any:
    """What the user's `build(cell, **options)` returns."""
    key = "network.scenario"
    function = scenario.load(key)
    if not callable(function):
        raise InputError(f"{key}: {scenario.label} is not a function; define it as build(cell)")
    return scenario.call(key, function, cell, **options)


@contextlib.contextmanager
def keeping_locals() -> Iterator[list[Any]]:
    """Yields a list that takes the local variables of the user's functions, as they return within this block.

    A C++ program's helpers live until `main` ends. Those of a Python function would go when it returns, and ns-3's
    `LteHelper` then takes the core network with it.
    """
    kept: list[Any] = []

    def keep(frame: FrameType, event: str, _: object) -> None:
        if event == "return" and not is_library(frame.f_code.co_filename):
            kept.extend(frame.f_locals.values())

    profiler = sys.getprofile()
    sys.setprofile(keep)
    try:
        yield kept
    finally:
        sys.setprofile(profiler)


@contextlib.contextmanager
def blame(setting: str) -> Iterator[None]:
    """If ns-3 aborts the process in this block, the parent reports it as bad input, with this text.

    An abort cannot be caught, so the text is left in the log for the parent to find.
    """
    _blamed.append(" ".join(setting.split()))
    print(f"\ngradwave-blame: {_blamed[-1]}", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        _blamed.pop()
        print(f"\ngradwave-blame: {_blamed[-1]}", file=sys.stderr, flush=True)
