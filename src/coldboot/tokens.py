"""A quick estimate of a text's tokens that errs high. Pass `count_tokens=` to `open` for a model's exact count."""

import re

_PIECE = re.compile(r"( ?[A-Z]?[a-z]+)(\d)?|( ?[A-Z]+)|(\d{1,3})|( +)|(.)", re.DOTALL)


def estimate(text: str) -> int:
    total = 0
    after_digit = False
    for word, digit, capitals, number, spaces, other in _PIECE.findall(text):
        letters = len((word or capitals).lstrip())
        if word:  # letters beside digits are a hash or an id, which no vocabulary has
            total += (letters if digit or (after_digit and word[0] != " ") else -(-letters // 4)) + bool(digit)
        elif capitals:
            total += -(-letters * 2 // 3)
        elif spaces:
            total += -(-len(spaces) // 16)
        else:
            width = len(other.encode(errors="surrogatepass"))
            total += 1 if number else 2 if width == 3 else width
        after_digit = bool(digit or number)
    return total
