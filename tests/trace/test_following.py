import pytest
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, RandomSampler

from autograd_magic.trace.following import _shuffles

ROWS = range(4)


@pytest.mark.parametrize(
    ("options", "shuffles"),
    [
        ({"batch_size": 2}, False),
        ({"batch_size": None}, False),
        ({"shuffle": True}, True),
        ({"batch_sampler": [[0, 1], [2, 3]]}, False),
        ({"batch_sampler": BatchSampler(RandomSampler(ROWS), 2, False)}, True),
        ({"sampler": DistributedSampler(ROWS, 2, 0)}, True),
        ({"sampler": DistributedSampler(ROWS, 2, 0, shuffle=False)}, False),
    ],
)
def test_a_loader_shuffles_by_any_of_its_samplers(options, shuffles):
    assert _shuffles(DataLoader(ROWS, **options)) is shuffles
