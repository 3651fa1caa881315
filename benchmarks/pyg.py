"""Imports PyTorch Geometric 2.8, which still calls two functions that torch 2.16 and Python 3.15 have changed."""

import functools
import typing
from unittest import mock

import torch

with mock.patch.object(torch.jit, "script", lambda scripted: scripted, create=True):
    from torch_geometric import inspector
    from torch_geometric.nn import TGNMemory, TransformerConv
    from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader

inspector.eval_type = functools.partial(typing._eval_type, localns=None, type_params=())

__all__ = ["IdentityMessage", "LastAggregator", "LastNeighborLoader", "TGNMemory", "TransformerConv"]
