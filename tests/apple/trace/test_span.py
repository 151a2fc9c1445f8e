import os
import subprocess
import sys

import pytest

import anescope


def test_outside_a_trace_it_changes_nothing():
    @anescope.span("double")
    def double(x):
        """Twice."""
        return 2 * x

    assert (double(x=2), double.__name__, double.__doc__) == (4, "double", "Twice.")
    with pytest.raises(KeyError), anescope.span("failing"):
        raise KeyError


def test_a_decorator_without_a_name_is_refused():
    with pytest.raises(TypeError, match="takes a name"):
        anescope.span(print)


def test_it_imports_nothing_heavy_and_survives_a_missing_library():
    script = "import anescope, sys\nwith anescope.span('x'): print(*sys.modules)"
    environment = {**os.environ, "ANESCOPE_SIGNPOSTS": "/absent.dylib"}

    modules = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    assert "anescope.apple.trace.signposts" in modules.split()
    assert not {"numpy", "rich", "click", "subprocess"} & set(modules.split())
