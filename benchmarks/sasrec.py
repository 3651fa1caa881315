"""SASRec (Kang and McAuley, 2018) from Torch-RecHub, trained with a sampled softmax, which suits it better than BCE."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch_rechub.basic.features import SequenceFeature
from torch_rechub.basic.initializers import RandomNormal
from torch_rechub.models.matching import SASRec

from benchmarks.list_cases import Cases, Exam
from model.events import Array

LENGTH, WIDTH, NEGATIVES = 50, 64, 256
EPOCHS, TRIED_EVERY = 16, 4
POSITIONS_A_STEP = 2048


def _batches(exam: Exam) -> list[torch.Tensor]:
    """Each source's items in pieces of LENGTH, numbered from 1. Pieces of like length share a batch."""
    order = np.argsort(exam.events.src[: exam.cut], kind="stable")
    histories = np.split(1 + exam.events.dst[order], 1 + np.flatnonzero(np.diff(exam.events.src[order])))
    pieces = [items[max(end - LENGTH - 1, 0) : end] for items in histories for end in range(len(items), 2, -LENGTH)]
    pieces.sort(key=len)
    steps = np.cumsum(list(map(len, pieces))) // POSITIONS_A_STEP
    groups = np.split(np.arange(len(pieces)), 1 + np.flatnonzero(np.diff(steps)))
    return [pad_sequence([torch.tensor(pieces[at]) for at in group], True) for group in groups if len(group) > 1]


def sasrec_by_epoch(exam: Exam, wanted: set | None) -> Iterator[tuple[int, Callable[[Cases], Array]]]:
    """The setting that is tuned is the number of epochs."""
    torch.manual_seed(0)
    items = SequenceFeature("seq", 1 + exam.shape[1], WIDTH, "concat", padding_idx=0, initializer=RandomNormal(0, 0.02))
    model, batches = SASRec([items], LENGTH, dropout_rate=0.3), _batches(exam)
    table, optimiser = items.get_embedding_layer(), torch.optim.Adam(model.parameters(), 3e-3, fused=True)
    known = 1 + torch.tensor(np.unique(exam.events.dst[: exam.cut]))

    @torch.no_grad()
    def scores(cases: Cases) -> Array:
        model.eval()
        sequences = pad_sequence([torch.tensor(1 + past[-LENGTH:]) for past in cases.past], True)
        result = np.full((len(sequences), exam.shape[1]), -np.inf, np.float32)
        result[:, known - 1] = model.user_tower({"seq": sequences})[:, 0] @ table(known).T
        return result

    for epoch in range(1, 1 + max(wanted or [EPOCHS])):
        model.train()
        for at in torch.randperm(len(batches)):
            given, following = batches[at][:, :-1], batches[at][:, 1:]
            states = model.seq_forward({"seq": given}, table(given).clone())[following > 0]
            true = (states * table(following[following > 0])).sum(1, keepdim=True)
            false = states @ table(known[torch.randint(len(known), (NEGATIVES,))]).T
            (-torch.cat([true, false], 1).log_softmax(1)[:, 0].mean()).backward()
            optimiser.step()
            optimiser.zero_grad()
        if epoch % TRIED_EVERY == 0:
            yield epoch, scores
