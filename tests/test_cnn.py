import jax
import numpy as np

from policygrad.models.layers import CNN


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
