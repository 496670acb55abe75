import pytest
import torch

import tsfast


@pytest.fixture(scope="session")
def surrogate():
    """A briefly trained pendulum surrogate, with a first-order hold and varied damping."""
    system, vary = tsfast.systems.pendulum(), {"c": (0.1, 0.5)}
    return tsfast.fit_surrogate(system, 0.1, "foh", vary, seed=0, steps=750, show_bar=False)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
