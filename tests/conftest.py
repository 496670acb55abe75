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


@pytest.fixture(scope="session")
def reduced():
    """A briefly trained surrogate of a 24-state reactor, with a varied rate."""
    system, vary = tsfast.systems.tubular_reactor(12), {"Da": (0.3, 0.5)}
    return tsfast.fit_surrogate(system, 0.05, vary=vary, seed=0, steps=500, show_bar=False)
