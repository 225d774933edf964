"""Studies of data orders: `compare` trains a grid, `advice` only reads the data, and `meng` and
`mishchenko` redraw two papers' experiments with the help of both.
"""
