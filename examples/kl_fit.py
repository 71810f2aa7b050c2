"""Fit a Gaussian to a target with two modes by each direction of the KL, and plot the fits.

python examples/kl_fit.py [kl_fit.png]
"""

import sys

import numpy as np
from scipy.stats import norm

from policygrad.errors import require
from policygrad.maths.kl_fit import fit_gaussian


def main(path="kl_fit.png"):
    figure = require("matplotlib.figure", "plot").Figure(figsize=(9, 3.4), layout="constrained")
    grid = np.linspace(-20, 20, 2001)
    log_target = np.logaddexp(norm.logpdf(grid, -3, 0.5), norm.logpdf(grid, 3, 0.5)) - np.log(2)
    panels = [
        ("Forward, KL(target ‖ model): covers both modes", False, [2]),
        ("Reverse, KL(model ‖ target): picks one", True, [2, -2]),
    ]
    for axes, (title, reverse, starts) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        axes.fill_between(grid, np.exp(log_target), color="0.8", label="target")
        for start, style in zip(starts, ["-", "--"], strict=False):
            mean, std = fit_gaussian(grid, log_target, reverse=reverse, mean=start)
            label = f"from {start}: mean {mean:z.2f}, deviation {std:.2f}"
            axes.plot(grid, norm.pdf(grid, mean, std), style, label=label)
            print(f"{'Reverse' if reverse else 'Forward'} {label}")
        axes.set(title=title, xlabel="action", ylabel="density", xlim=(-8, 8), ylim=(0, 1.15))
        axes.label_outer()
        axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=120)
    print(f"Saved {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
