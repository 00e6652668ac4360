import torch
from hypothesis import given
from hypothesis import strategies as st

from elmhead.lightning.recipe import GREY, cut_out, shifted


def test_augmentation_shifts_and_mirrors():
    picture = torch.arange(64, dtype=torch.uint8).view(1, 1, 8, 8)
    padded = torch.nn.functional.pad(picture, (1, 1, 1, 1), "replicate")[0]
    shifts = [padded[:, top : top + 8, left : left + 8] for top in range(3) for left in range(3)]
    expected = torch.stack([*shifts, *(shift.flip(2) for shift in shifts)])
    torch.manual_seed(0)
    assert torch.equal(shifted(picture.expand(500, -1, -1, -1), 0.125, True).unique(dim=0), expected.unique(dim=0))


@given(height=st.integers(4, 20), width=st.integers(4, 20), share=st.floats(0.25, 0.75))
def test_cutout_greys_one_box_that_can_reach_every_pixel(height, width, share):
    torch.manual_seed(0)
    grey = cut_out(torch.zeros(2000, 3, height, width, dtype=torch.uint8), share) == GREY
    rows, columns = grey.any(3).any(1), grey.any(2).any(1)
    assert torch.equal(grey, (rows[:, None, :, None] & columns[:, None, None, :]).expand_as(grey))
    assert (rows.sum(1).max(), columns.sum(1).max()) == (round(share * height), round(share * width))
    assert rows.any(1).all() and rows.any(0).all() and columns.any(0).all()
