"""The loss of one example, the cost of all, and why it is not squared error. Writes cost.png."""

import matplotlib.pyplot as plt
import numpy as np

from fastlogreg import cost, logistic_loss, sigmoid

figure, (one, log, squared) = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
z = np.linspace(-5, 5, 200)
one.plot(sigmoid(z), logistic_loss(z, 1), label="y = 1")
one.plot(sigmoid(z), logistic_loss(z, 0), "--", label="y = 0")
one.set(title="The loss of one example", xlabel="predicted probability f", ylabel="loss")
one.legend()

x = np.array([1, 1, 1, 1, 1, 10])
y = np.array([1, 1, 1, 1, 0, 0])
weights = np.linspace(-3, 5, 400)
log.plot(weights, [cost(x[:, None], y, [w]) for w in weights])
log.set(title="Log loss: one valley", xlabel="w", ylabel="cost J")
squared.plot(weights, [np.mean((sigmoid(w * x) - y) ** 2) / 2 for w in weights])
squared.set(title="Squared error: two valleys", xlabel="w", ylabel="cost")
figure.savefig("cost.png", dpi=90)

f = sigmoid(0.3 * x)
likelihood = np.prod(np.where(y == 1, f, 1 - f))
print(f"Cost at w = 0.3:              {cost(x[:, None], y, [0.3]):.6f}")
print(f"Negative mean log-likelihood: {-np.log(likelihood) / len(y):.6f}")
