"""A user's PyTorch module as a Croupier model. Nothing else in Croupier imports PyTorch.

Building: `code` runs the user's file, `building` makes the module, `probe` finds how it wants its
arrays, and `hooks` gives a delivered module its scaling.
Computing: `model` takes gradients and scores, with `objective` and `default_losses`.
Sparse embeddings: `table_probe` finds them, `look_ups` takes them over, and `tables` serves their rows.
A user's own data: `items` builds it, `fingerprint` tells its copies apart, and `loader` loads ahead.
State: `blocks` and `tensors` tie the module to the flat vector of weights, `snapshot` copies the rest
for `replays`, and `runtime` and `settings` keep jobs apart in PyTorch's globals.
"""
