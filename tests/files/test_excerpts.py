"""A diff that is read a part at a time is a true diff, wherever its parts end."""

import random

import pytest

from coldboot.files import excerpts


@pytest.mark.parametrize("seed", range(4))
def test_the_parts_of_a_diff_lead_from_the_old_text_to_the_new(seed, monkeypatch):
    chance = random.Random(seed)
    for _ in range(60):
        monkeypatch.setattr(excerpts, "WINDOW", chance.choice([150, 400, 1 << 18]))
        old = [f"line {chance.randrange(chance.choice([3, 1000]))}" for _ in range(chance.randrange(120))]
        new = list(old)
        for _ in range(chance.randrange(6)):
            at = chance.randint(0, len(new))
            new[at : at + chance.randrange(30)] = [f"new {chance.random():.3}" for _ in range(chance.randrange(30))]
        sides, rest, blocks = ["".join(f"{line}\n" for line in each).encode() for each in (old, new)], (0, 0), []
        while rest:
            found, rest = excerpts.excerpt(*sides, rest, chance.randint(1, 40))
            blocks += found
        made = list(old)
        for block in reversed(blocks):
            assert block.old == old[block.old_start - 1 :][: len(block.old)]
            assert block.new == new[block.new_start - 1 :][: len(block.new)]
            made[block.old_start - 1 : block.old_start - 1 + len(block.old)] = block.new
        assert made == new


def test_a_difference_far_into_one_long_line_is_shown():
    [block] = excerpts.excerpt(b"x" * 3_000_000 + b"old", b"x" * 3_000_000 + b"new", (0, 0), 10).blocks
    assert (block.old[0][-4:], block.new[0][-4:], block.new_start) == ("xold", "xnew", 1)
