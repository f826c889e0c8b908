"""Longer elementwise formulas."""

import math


def adam(m, p, g, first, second):
    first = 0.9 * first + 0.1 * g
    second = 0.999 * second + 0.001 * g * g
    return p - 1e-3 * first / (m.sqrt(second) + 1e-8), first, second


def black_scholes(m, spot, strike, years):
    rate, volatility = 0.02, 0.3
    spread = volatility * m.sqrt(years)
    d1 = (m.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    n1, n2 = (0.5 + 0.5 * m.erf(d * math.sqrt(0.5)) for d in (d1, d1 - spread))
    discounted = strike * m.exp(-rate * years)
    return spot * n1 - discounted * n2, discounted * (1 - n2) - spot * (1 - n1)


def haversine(m, lat1, lon1, lat2, lon2):
    north, east = m.sin((lat2 - lat1) * 0.5), m.sin((lon2 - lon1) * 0.5)
    return 12742.0 * m.arcsin(m.sqrt(north * north + m.cos(lat1) * m.cos(lat2) * east * east))
