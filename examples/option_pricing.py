"""Price a European call by Monte Carlo. The paths are drawn in the kernel and never stored."""

import math
from statistics import NormalDist

import rtckern as rk

SPOT, STRIKE, RATE, VOLATILITY, YEARS = 100.0, 105.0, 0.03, 0.2, 1.5
PATHS = 20_000_000


@rk.fuse
def payoff_moments(spot, strike, rate, volatility, years, seed):
    growth = (rate - volatility**2 / 2) * years + volatility * rk.sqrt(years) * rk.randn(seed)
    payoff = rk.exp(-rate * years) * rk.maximum(spot * rk.exp(growth) - strike, 0)
    return rk.mean(payoff), rk.mean(payoff**2)


mean, mean_square = map(
    float, payoff_moments(SPOT, STRIKE, RATE, VOLATILITY, YEARS, seed=1, shape=PATHS)
)
error = math.sqrt((mean_square - mean**2) / PATHS)

spread = VOLATILITY * math.sqrt(YEARS)
d1 = (math.log(SPOT / STRIKE) + RATE * YEARS) / spread + spread / 2
cdf = NormalDist().cdf
closed_form = SPOT * cdf(d1) - STRIKE * math.exp(-RATE * YEARS) * cdf(d1 - spread)

print(f"Monte Carlo {mean:.4f} ± {error:.4f}; Black-Scholes {closed_form:.4f}")
assert abs(mean - closed_form) < 4 * error
