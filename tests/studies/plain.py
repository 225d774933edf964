"""Slow and obvious versions of what the tests check, which share no code with the product."""

from collections import Counter
from fractions import Fraction
from itertools import combinations, permutations, product
from math import factorial

import numpy as np


def _repeat(move, rows, rounds):
    chances = {tuple(range(rows)): Fraction(1)}
    for _ in range(rounds):
        after = Counter()
        for deck, chance in chances.items():
            decks = list(move(deck))
            for each in decks:
                after[each] += chance / len(decks)
        chances = after
    return chances


def riffle_chances(rows, rounds):
    """Every cut with every interleaving of its two packets is equally likely."""

    def riffle(deck):
        for cut in range(rows + 1):
            for places in combinations(range(rows), cut):
                top, bottom = iter(deck[:cut]), iter(deck[cut:])
                yield tuple(next(top if place in places else bottom) for place in range(rows))

    return _repeat(riffle, rows, rounds)


def top_to_random_chances(rows, rounds):
    def move(deck):
        return ((*deck[1 : place + 1], deck[0], *deck[place + 1 :]) for place in range(rows))

    return _repeat(move, rows, rounds)


def blocks_chances(rows, size, count):
    blocks = [range(start, min(start + size, rows)) for start in range(0, rows, size)]
    chances = Counter()
    for order in permutations(blocks):
        runs = [
            [row for block in order[start : start + count] for row in block]
            for start in range(0, len(blocks), count)
        ]
        decks = [sum(parts, ()) for parts in product(*map(permutations, runs))]
        for deck in decks:
            chances[deck] += Fraction(1, len(decks) * factorial(len(blocks)))
    return chances


def chances_of(name, rows):
    kind, numbers = name.split(":")
    enumerate_ = {"riffle": riffle_chances, "top-to-random": top_to_random_chances}
    return enumerate_.get(kind, blocks_chances)(rows, *map(int, numbers.split(",")))


def distance_from_uniform(chances, rows):
    return float(sum(max(0, chance - Fraction(1, factorial(rows))) for chance in chances.values()))


def loss_and_gradient(model, weights, x, y, intercept=True):
    """Of one row. `weights` is (features + 1) × outputs, with the bias last."""
    x = np.append(x, float(intercept))
    outputs = x @ weights
    if model == "linear":
        loss, slopes = (outputs[0] - y) ** 2 / 2, outputs - y
    elif model == "logistic":
        loss, slopes = np.logaddexp(0, outputs[0]) - y * outputs[0], 1 / (1 + np.exp(-outputs)) - y
    else:
        total = np.exp(outputs).sum()
        loss, slopes = np.log(total) - outputs[y], np.exp(outputs) / total - np.eye(len(outputs))[y]
    return loss, np.outer(x, slopes)


def balanced_sgd(model, X, y, first, step_rows, epochs, lr, l2, intercept=True, row_weights=None):
    """Returns the weights, and each epoch's sequence."""
    n = len(y)
    weights = np.zeros((X.shape[1] + 1, len(set(y)) if model == "softmax" else 1))
    shares = np.ones(n) if row_weights is None else row_weights / row_weights.mean()
    sequences = [list(first)]
    for _ in range(epochs):
        sequence, gradients = sequences[-1], []
        for start in range(0, n, step_rows):
            step = [
                shares[row] * loss_and_gradient(model, weights, X[row], y[row], intercept)[1]
                for row in sequence[start : start + step_rows]
            ]
            decay = l2 * len(step) * weights
            decay[-1] = 0
            weights = weights - lr / step_rows * (sum(step) + decay)
            gradients += step
        balance, front, back = np.zeros_like(weights), [], []
        for place in range(0, n - 1, 2):
            difference, pair = gradients[place] - gradients[place + 1], sequence[place : place + 2]
            if (balance * difference).sum() > 0:
                difference, pair = -difference, pair[::-1]
            balance += difference
            front.append(pair[0])
            back.append(pair[1])
        sequences.append(front + sequence[n - n % 2 :] + back[::-1])
    return weights, sequences[:-1]
