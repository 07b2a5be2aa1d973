"""The step of embedding_workload.py on PyTorch's EmbeddingBag. Takes the table's rows."""

import sys
from typing import Any

import embedding_workload as work
import numpy as np
import torch
from torch.nn import functional


def main() -> None:
    torch.sparse.check_sparse_tensor_invariants.disable()
    rows = int(sys.argv[1])
    table = torch.empty(rows, work.WIDTH).uniform_(-work.DEVIATION, work.DEVIATION)
    bag = torch.nn.EmbeddingBag(rows, work.WIDTH, mode="mean", sparse=True, _weight=table)
    head = torch.full((work.WIDTH, 1), work.HEAD, requires_grad=True)
    adagrad = torch.optim.Adagrad(
        bag.parameters(), work.RATE, initial_accumulator_value=work.ACCUMULATOR, eps=0
    )
    accumulator = adagrad.state[bag.weight]["sum"]

    def train_head(pooled: Any, labels: Any) -> float:
        loss = functional.mse_loss(pooled @ head, labels)
        loss.backward()
        with torch.no_grad():
            head.sub_(head.grad, alpha=work.RATE)
        head.grad = None
        return float(loss.item())

    def optimizer(ids: Any, offsets: Any, labels: Any) -> float:
        loss = train_head(bag(ids, offsets), labels)
        adagrad.step()
        adagrad.zero_grad()
        return loss

    def by_hand(ids: Any, offsets: Any, labels: Any) -> float:
        """Without sparse tensors, and with each row read and written once."""
        distinct, places = torch.unique(ids, return_inverse=True)
        used = table.index_select(0, distinct).requires_grad_()
        loss = train_head(functional.embedding_bag(places, used, offsets, mode="mean"), labels)
        with torch.no_grad():
            totals = accumulator.index_select(0, distinct).addcmul_(used.grad, used.grad)
            accumulator.index_copy_(0, distinct, totals)
            used.addcdiv_(used.grad, totals.sqrt_(), value=-work.RATE)
            table.index_copy_(0, distinct, used)
        return loss

    inputs = [
        [torch.from_numpy(x) for x in (b.ids, np.cumsum(b.counts) - b.counts, b.labels)]
        for b in work.batches(rows)
    ]
    work.report({form.__name__: work.timed(form, inputs) for form in (optimizer, by_hand)})


if __name__ == "__main__":
    main()
