"""The transformer's forward pass without short cuts, which the fast ones are held to."""

from groksweep.trainables.models.forward import at_equals, block, embed, unembed
from groksweep.trainables.parts.interfaces import unchanged


def plain_logits(model, weights, operands, perturb=unchanged):
    """Map operands (..., batch, 2) to the logits at "=" (..., batch, vocabulary), the long way."""
    stream = embed(weights, operands)
    for layer in range(model.depth):
        stream = block(model, weights, layer, stream, perturb)
    return at_equals(unembed(weights, stream))
