"""A kernel inside jit, grad, vmap and scan: softmax regression on three clusters."""

import jax
import jax.numpy as jnp
import numpy as np

import rtckern as rk


@rk.fuse
def loss_of_one(logits, label):
    shifted = logits - logits.max()
    return np.log(np.exp(shifted).sum()) - shifted[label]


def loss(weights, points, labels):
    return jax.vmap(loss_of_one)(points @ weights, labels).mean()


@jax.jit
def train(weights, points, labels, rate):
    def step(weights, _):
        value, gradient = jax.value_and_grad(loss)(weights, points, labels)
        return rk.apply("w - rate * g", weights, rate, gradient), value

    return jax.lax.scan(step, weights, length=100)


labels = jnp.arange(600) % 3
points = jax.random.normal(jax.random.key(0), (600, 8)) + 3 * jnp.eye(8)[labels]
weights, losses = train(jnp.zeros((8, 3)), points, labels, 0.5)

expected = -jax.nn.log_softmax(points @ weights)[jnp.arange(600), labels].mean()
np.testing.assert_allclose(jax.jit(loss)(weights, points, labels), expected, rtol=1e-3)
print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f} on {weights.device}.")
