"""Price an Asian call by Monte Carlo, with its delta. Each path lives in a thread's registers."""

import math
from statistics import NormalDist

import numpy as np

import rtckern as rk

SPOT, STRIKE, RATE, VOLATILITY, DAYS = 100.0, 102.0, 0.03, 0.25, 252
PATHS = 200_000


@rk.fuse
def prices(spot, volatility, seed):
    """Of calls on the arithmetic mean of a year's daily prices, and on their geometric mean."""
    drift, shock = (RATE - volatility**2 / 2) / DAYS, volatility / math.sqrt(DAYS)

    def next_day(day, path):
        growth, total, total_growth = path
        growth = growth + drift + shock * rk.randn(seed)
        return growth, total + np.exp(growth), total_growth + growth

    _, total, total_growth = rk.fori_loop(0, DAYS, next_day, (0.0, 0.0, 0.0))
    means = spot * total / DAYS, spot * np.exp(total_growth / DAYS)
    return tuple(math.exp(-RATE) * np.maximum(mean - STRIKE, 0).mean() for mean in means)


def geometric_closed_form(spot):
    centre = (RATE - VOLATILITY**2 / 2) * (DAYS + 1) / (2 * DAYS)
    spread = VOLATILITY * math.sqrt((DAYS + 1) * (2 * DAYS + 1) / 6) / DAYS
    d, cdf = (math.log(spot / STRIKE) + centre) / spread, NormalDist().cdf
    forward = spot * math.exp(centre + spread**2 / 2)
    return math.exp(-RATE) * (forward * cdf(d + spread) - STRIKE * cdf(d))


def simulated(spot):
    return [float(price) for price in prices(spot, VOLATILITY, seed=1, shape=PATHS)]


arithmetic, geometric = simulated(SPOT)
# The gradient draws the same paths. Its upstream gradients, 1 and 0, pick the first price.
delta, vega = map(
    float, prices.grad(["spot", "volatility"])(SPOT, VOLATILITY, 1, 1.0, 0.0, shape=PATHS)
)
bumped = simulated(SPOT + 0.5)[0] - simulated(SPOT - 0.5)[0]

print(f"arithmetic {arithmetic:.3f}, delta {delta:.4f} ({bumped:.4f} by bumping), vega {vega:.2f}")
print(f"geometric {geometric:.3f}; closed form {geometric_closed_form(SPOT):.3f}")
assert abs(geometric - geometric_closed_form(SPOT)) < 0.08
assert abs(delta - bumped) < 0.002
