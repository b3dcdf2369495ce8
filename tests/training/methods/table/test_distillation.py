import torch

from invase_training.data.encoded_table import TrainingTable
from invase_training.methods.table.distillation import augmented_rows
from invase_training.nn.outcomes import Classes
from invase_training.nn.tabular.embedding import Column


def test_augmented_rows_of_a_very_wide_table_take_little_memory():
    codes = torch.randint(2, 4, (200, 1500))
    table = TrainingTable(codes, torch.ones(200, 2) / 2, [Column(torch.ones(4))] * 1500, Classes(2))
    augmented = augmented_rows(table, torch.arange(3), codes, 40_000)
    assert len(augmented) > 10 * len(codes)
    assert augmented.nbytes < 100e6
