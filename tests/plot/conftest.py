import numpy as np
import pytest

from fastlogreg import sigmoid


@pytest.fixture(autouse=True)
def plt():
    """Pyplot with no window. Every figure is rendered at the end, since much fails only then."""
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    yield pyplot
    try:
        for number in pyplot.get_fignums():
            pyplot.figure(number).canvas.draw()
    finally:
        pyplot.close("all")


@pytest.fixture
def plot(plt):
    import fastlogreg.plot

    return fastlogreg.plot


@pytest.fixture
def binary():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 2))
    return X, (random.random(300) < sigmoid(X @ [2.0, -1.0])).astype(int)


@pytest.fixture
def three():
    random = np.random.default_rng(0)
    y = np.arange(300) % 3
    X = random.normal(size=(300, 2)) + np.array([[-2, 0], [0, 2], [2, 0]])[y]
    return X, np.array(["a", "b", "c"])[y]


@pytest.fixture
def legend():
    return lambda ax: [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture
def lines():
    return lambda ax: {line.get_label(): line.get_xydata() for line in ax.lines}


@pytest.fixture
def rendered(monkeypatch):
    """The strings that reach the page as plain text, not as formulas."""
    from matplotlib.backends.backend_agg import RendererAgg

    def render(ax):
        seen = set()

        def record(self, gc, x, y, text, prop, angle, ismath=False, mtext=None):
            if not ismath:
                seen.add(text)

        with monkeypatch.context() as patch:
            patch.setattr(RendererAgg, "draw_text", record)
            ax.figure.canvas.draw()
        return seen

    return render
