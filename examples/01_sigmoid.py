"""The sigmoid as a probability, and why a straight line is no substitute. Writes sigmoid.png."""

import matplotlib.pyplot as plt
import numpy as np

from fastlogreg import LogisticRegression, plot

hours = np.arange(1.0, 11.0)
passed = (hours > 5).astype(int)
with_far_point = np.append(hours, 30), np.append(passed, 1)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
x, y = with_far_point
left.scatter(x, y, color="0.3")
for name, data, style in ("without", (hours, passed), "--"), ("with", with_far_point, "-"):
    line = np.polynomial.Polynomial.fit(*data, deg=1)
    wrong = np.sum((line(data[0]) >= 0.5) != data[1])
    left.plot(x, line(x), style, label=f"{name} the far point: {wrong} wrong")
    print(f"Straight line {name} the far point: {wrong} wrong")
left.annotate("now under 0.5", (6, line(6)), (11, 0.33), arrowprops={"arrowstyle": "->"})
left.axhline(0.5, color="0.25", linestyle=":")
left.set(title="A straight line", xlabel="hours of study", ylabel="passed", ylim=(-0.1, 1.5))
left.legend(loc="lower right")

model = LogisticRegression(alpha=0.1).fit(x[:, None], y)
print(f"Sigmoid with the far point: {np.sum(model.predict(x[:, None]) != y)} wrong")
plot.decision_boundary(model, x[:, None], y, ax=right)
right.set(title="A sigmoid", xlabel="hours of study", ylabel="probability of passing")
figure.savefig("sigmoid.png")
