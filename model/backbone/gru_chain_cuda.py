"""torch's GRUCell over a chain of dependent steps, as one Triton kernel.

Each program holds the weights, takes the next step that nobody has, and waits for the two states that it reads. Those
come from earlier steps, which running programs already hold, so the programs can never all be waiting.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from model.backbone.edges import OWN, PARTNER


@triton.jit(do_not_specialize=["count"])  # type: ignore[untyped-decorator]
def _chain(
    states: tl.tensor,
    reads: tl.tensor,
    given: tl.tensor,
    w_input: tl.tensor,
    w_hidden: tl.tensor,
    b_hidden: tl.tensor,
    is_done: tl.tensor,
    count: tl.tensor,
    size: tl.constexpr,
    inputs: tl.constexpr,
    width: tl.constexpr,
    padded: tl.constexpr,
    own_column: tl.constexpr,
    partner_column: tl.constexpr,
) -> None:
    at = tl.arange(0, padded)
    rows, columns, is_real = at[:, None], at[None, :], at < width
    both_real = (rows < width) & (columns < width)
    input_reset = tl.load(w_input + rows * inputs + columns, both_real, 0.0)
    input_update = tl.load(w_input + (width + rows) * inputs + columns, both_real, 0.0)
    input_fresh = tl.load(w_input + (2 * width + rows) * inputs + columns, both_real, 0.0)
    hidden_reset = tl.load(w_hidden + rows * width + columns, both_real, 0.0)
    hidden_update = tl.load(w_hidden + (width + rows) * width + columns, both_real, 0.0)
    hidden_fresh = tl.load(w_hidden + (2 * width + rows) * width + columns, both_real, 0.0)
    bias_fresh = tl.load(b_hidden + 2 * width + at, is_real, 0.0)

    steps_taken = is_done + count
    step = tl.atomic_add(steps_taken, 1, sem="relaxed")
    while step < count:
        own_slot, partner_slot = tl.load(reads + 2 * step + own_column), tl.load(reads + 2 * step + partner_column)
        mine = given + step * 3 * width + at
        reset = tl.load(mine, is_real, 0.0) + tl.load(b_hidden + at, is_real, 0.0)
        update = tl.load(mine + width, is_real, 0.0) + tl.load(b_hidden + width + at, is_real, 0.0)
        fresh = tl.load(mine + 2 * width, is_real, 0.0)
        _wait_for(is_done, tl.minimum(own_slot, partner_slot), step)
        _wait_for(is_done, tl.maximum(own_slot, partner_slot), step)

        # ".cg" reads past this multiprocessor's own cache, which may hold a state from before it was written.
        own = tl.load(states + own_slot * size + columns, columns < width, 0.0, cache_modifier=".cg")
        partner = tl.load(states + partner_slot * size + columns, columns < width, 0.0, cache_modifier=".cg")
        before = tl.load(states + own_slot * size + at, is_real, 0.0, cache_modifier=".cg")
        reset = tl.sigmoid(reset + tl.sum(input_reset * partner + hidden_reset * own, 1))
        update = tl.sigmoid(update + tl.sum(input_update * partner + hidden_update * own, 1))
        fresh += tl.sum(input_fresh * partner, 1) + reset * (tl.sum(hidden_fresh * own, 1) + bias_fresh)
        fresh = 2 * tl.sigmoid(2 * fresh) - 1  # tanh
        tl.store(states + step * size + at, fresh + update * (before - fresh), is_real)
        tl.debug_barrier()  # Every thread must have written before one of them says so.
        tl.atomic_xchg(is_done + step, 1, sem="release")
        step = tl.atomic_add(steps_taken, 1, sem="relaxed")


@triton.jit  # type: ignore[untyped-decorator]
def _wait_for(is_done: tl.tensor, slot: tl.tensor, step: tl.tensor) -> None:
    """Only an earlier step's slot can be unfinished. The others hold states from before the window."""
    is_ready = (slot >= step).to(tl.int32)
    while is_ready == 0:
        is_ready = tl.atomic_add(is_done + slot, 0, sem="acquire")


def gru_chain_cuda(states: Tensor, reads: Tensor, context: Tensor, cell: nn.GRUCell) -> None:
    """Step s writes states[s], from the two states that reads[s] names and from context[s]."""
    count, width = len(reads), cell.hidden_size
    given = torch.addmm(cell.bias_ih, context, cell.weight_ih[:, width:].T)
    is_done = torch.zeros(count + 1, dtype=torch.int32, device=states.device)  # The last one counts the steps taken.
    programs = min(count, torch.cuda.get_device_properties(states.device).multi_processor_count)
    arrays = (states, reads, given, cell.weight_ih, cell.weight_hh, cell.bias_hh, is_done)
    shape = (states.shape[1], cell.input_size, width, max(triton.next_power_of_2(width), 16))
    with torch.cuda.device(states.device):
        _chain[(programs,)](*arrays, count, *shape, OWN, PARTNER, num_warps=8)
