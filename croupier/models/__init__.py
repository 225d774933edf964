"""Models: their names, tensors, losses and gradients. `catalog.make_model` builds one."""
