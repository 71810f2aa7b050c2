import jax
import numpy as np
import pytest

from policygrad.models.layers import CNN, tall_product


def test_chunks_change_neither_features_nor_derivatives(monkeypatch):
    cnn = CNN((14, 14, 2), jax.random.key(0))
    images = np.random.default_rng(0).integers(256, size=(7, 14, 14, 2), dtype=np.uint8)

    def results():
        def of(cnn):
            features, tangent = jax.jvp(lambda it: it(images), (cnn,), (cnn,))
            return features, tangent, jax.grad(lambda it: (it(images) ** 2).sum())(cnn)

        return jax.tree.leaves(jax.jit(of)(cnn)), str(jax.make_jaxpr(lambda: cnn(images))())

    whole, program = results()
    monkeypatch.setattr("policygrad.models.layers.CHUNK_FLOATS", 3 * 14 * 14 * 2 * 4)
    chunked, chunked_program = results()
    assert "scan" in chunked_program and "scan" not in program
    for one, other in zip(whole, chunked, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(9, 3), (4, 5, 3), (6, 0)])
@pytest.mark.parametrize("moving", [0, 1, (0, 1)])
def test_a_tall_product_has_the_derivatives_of_a_product(shape, moving):
    random = np.random.default_rng(0)
    x, weight = random.normal(size=shape), random.normal(size=(shape[-1], 2))

    def hessian(product):
        return jax.jit(jax.hessian(lambda *pair: (product(*pair) ** 2).sum(), moving))(x, weight)

    for ours, exact in zip(
        *(jax.tree.leaves(hessian(it)) for it in (tall_product, jax.numpy.matmul)), strict=True
    ):
        np.testing.assert_allclose(ours, exact, atol=1e-4)
