"""A small model and its data, for the tests of the PopTorch adapter and of its stand-in."""

import poptorch
import torch
from torch import nn
from torch.utils.data import TensorDataset

LR_RATIOS = (1.0, 0.5)  # of the two parameter groups


class Net(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Linear(3, 4).double()
        self.dropout = nn.Dropout(dropout)
        self.last = nn.Linear(4, 1).double()

    def forward(self, x, y):
        prediction = self.last(self.dropout(self.first(x)))[:, 0]
        return poptorch.identity_loss((prediction - y) ** 2, "mean")


def make_dataset(samples):
    generator = torch.Generator().manual_seed(1)
    x = torch.rand(samples, 3, dtype=torch.float64, generator=generator)
    return TensorDataset(x, x.sum(1))


def make_optimizer(sgd_class, net):
    groups = [
        {"params": layer.parameters(), "lr": ratio}
        for layer, ratio in zip([net.first, net.last], LR_RATIOS)
    ]
    return sgd_class(groups, lr=1.0, momentum=0.5)


def weights(net):
    """A copy of all the weights, as one vector."""
    return torch.cat([parameter.detach().flatten() for parameter in net.parameters()])
