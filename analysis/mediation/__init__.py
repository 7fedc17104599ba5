"""How much of an effect passes through a mediator."""
