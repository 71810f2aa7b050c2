import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

from policygrad.maths.kl_fit import fit_gaussian

GRID = np.linspace(-20, 20, 2001)
TWO_MODES = np.logaddexp(norm.logpdf(GRID, -3, 0.5), norm.logpdf(GRID, 3, 0.5))


def test_the_forward_fit_covers_both_modes():
    assert fit_gaussian(GRID, TWO_MODES, mean=2.5) == pytest.approx((0, 3.041), abs=2e-3)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_reverse_fit_seeks_the_nearer_mode(side):
    fit = fit_gaussian(GRID, TWO_MODES, reverse=True, mean=2.5 * side)
    assert fit == pytest.approx((3 * side, 0.5), abs=2e-3)


def test_the_example_plots_the_fits(tmp_path, capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "kl_fit.py")["main"](tmp_path / "fit.png")
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr().out
    assert "mean 0.00, deviation 3.04" in printed and "mean -3.00, deviation 0.50" in printed
