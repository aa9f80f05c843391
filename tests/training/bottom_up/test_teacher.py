import numpy as np
import torch

from popout.training.bottom_up.teacher import odd_region


def test_the_cut_finds_the_odd_region():
    shape = np.zeros((12, 12), bool)
    shape[3:9, 3:9] = np.tri(6)
    noise = np.random.default_rng(0).normal(0, 0.03, (12, 12, 64))
    assert np.array_equal(odd_region(torch.tensor(np.eye(64)[shape.astype(int)] + noise).float()), shape)
