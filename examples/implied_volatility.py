"""Implied volatilities by Newton's method. Each option leaves the loop when it has converged."""

import math

import numpy as np

import rtckern as rk

RATE = 0.03


def normal_cdf(x):
    return rk.erfc(-x / math.sqrt(2)) / 2


@rk.fuse
def call_price(volatility, spot, strike, years):
    spread = volatility * np.sqrt(years)
    d = (np.log(spot / strike) + RATE * years) / spread + spread / 2
    return spot * normal_cdf(d) - strike * np.exp(-RATE * years) * normal_cdf(d - spread)


vega = call_price.grad("volatility")


@rk.fuse
def implied(price, spot, strike, years):
    def newton(state):
        volatility, _, steps = state
        excess = call_price(volatility, spot, strike, years) - price
        change = excess / vega(volatility, spot, strike, years, 1.0)
        return volatility - change, abs(change), steps + 1

    # From the price's point of inflection, the steps close in from one side.
    start = np.sqrt(2 * abs(np.log(spot / strike) + RATE * years) / years) + 1e-6
    state = rk.while_loop(lambda state: state[1] > 1e-10, newton, (start, 1.0, 0), max_steps=50)
    return state[0], state[2]


random = np.random.default_rng(0)
ranges = (0.15, 0.8), (75, 130), (0.25, 3)
volatility, strike, years = (random.uniform(*span, 200_000) for span in ranges)
actual, steps = implied(call_price(volatility, 100.0, strike, years), 100.0, strike, years)

print(f"{steps.min()} to {steps.max()} steps; largest error {abs(actual - volatility).max():.1e}")
np.testing.assert_allclose(actual, volatility, rtol=1e-8)
