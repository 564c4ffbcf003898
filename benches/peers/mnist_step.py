"""Print the seconds that one softmax-regression step takes as a NumPy loop, at its quickest."""

import time

import numpy as np

IMAGES = 2100  # As many as the simulator cycles through, so that the caches are as cold.
STEPS = 300
ROUNDS = 100
RATE = np.float32(0.0009)
EPSILON = np.finfo(np.float32).tiny


def main() -> None:
    generator = np.random.default_rng(0)
    images = generator.random((IMAGES, 784), dtype=np.float32)
    labels = [int(label) for label in generator.integers(0, 10, IMAGES)]
    weights = generator.standard_normal((10, 784), dtype=np.float32)
    biases = generator.standard_normal(10, dtype=np.float32)
    best, correct, loss = float("inf"), 0, 0.0
    for turn in range(ROUNDS):
        run = slice(turn * STEPS % IMAGES, turn * STEPS % IMAGES + STEPS)
        start = time.perf_counter()
        for x, label in zip(images[run], labels[run], strict=True):
            y = weights @ x + biases
            p = np.exp(y - y.max())
            p /= p.sum()
            loss -= np.log(p[label] + EPSILON)
            correct += int(p.argmax() == label)
            p[label] -= 1
            p *= RATE
            biases -= p
            weights -= np.outer(p, x)
        best = min(best, time.perf_counter() - start)
    print(best / STEPS)


if __name__ == "__main__":
    main()
