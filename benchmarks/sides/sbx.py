import jax
import sbx

from sides.sb3 import build


def trainer(work):
    return build(sbx, work, getattr(jax.nn, work.activation))
