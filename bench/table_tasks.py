"""Questions about the three public tables, each of two or more steps, with the code that answers it.

The questions, their reference code and their bounds are model-labelled. TUNING is for work on the prompt, and no
figure comes from it.
"""

import math
import numbers
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

FILES = {"penguins": "penguins.csv", "births": "us_births_2000_2014.csv", "movies": "bechdel_movies.csv"}
COLUMNS = {
    "penguins": ["species", "island", "bill_length_mm", "flipper_length_mm", "body_mass_g", "sex"],
    "births": ["year", "month", "day_of_week", "births"],
    "movies": ["title", "year", "binary", "budget", "domgross"],
}
SLICE_ROWS = 40


def whole(folder, table):
    return pd.read_csv(folder / FILES[table])[COLUMNS[table]]


def sliced(folder, table):
    """Evenly spaced rows, few enough to paste into a small model's context."""
    rows = whole(folder, table).dropna()
    return rows.iloc[:: len(rows) // SLICE_ROWS].head(SLICE_ROWS).reset_index(drop=True)


def scalar(value):
    """A single value out of whatever holds just one, or None. Every arm's answer is read through this."""
    if hasattr(value, "to_numpy"):
        value = value.to_numpy()
    if hasattr(value, "size"):
        value = value.item() if value.size == 1 else None
    if isinstance(value, str):
        try:
            return float(value.replace(",", "").strip(" $%"))
        except ValueError:
            return value.strip().casefold()
    return float(value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else None


def same(given, right):
    """A whole number has to be exact, and any other within 0.1%, which allows for rounding."""
    given, right = scalar(given), scalar(right)
    if isinstance(given, float) and isinstance(right, float):
        return math.isclose(given, right, rel_tol=1e-12 if right.is_integer() else 1e-3)
    return given is not None and given == right


# What a user could check without knowing the answer: its type, and the range that the table allows.


def count(df, value):
    return isinstance(value, float) and value.is_integer() and 0 <= value <= len(df)


def percent(df, value):
    return isinstance(value, float) and 0 <= value <= 100


def within(column):
    return lambda df, value: isinstance(value, float) and df[column].min() <= value <= df[column].max()


def total(column):
    return lambda df, value: isinstance(value, float) and 0 <= value <= df[column].sum()


def gap(column):
    return lambda df, value: isinstance(value, float) and abs(value) <= df[column].max() - df[column].min()


def one_of(column):
    return lambda df, value: value in map(scalar, df[column].dropna().unique())


class Task(NamedTuple):
    table: str
    question: str
    reference: str  # an expression over `df`
    plausible: Callable

    def right_answer(self, df):
        return eval(self.reference, {"df": df})


TASKS = [
    Task(
        "penguins",
        "What is the mean body_mass_g of the rows whose species is 'Gentoo'?",
        "df[df.species == 'Gentoo'].body_mass_g.mean()",
        within("body_mass_g"),
    ),
    Task(
        "penguins",
        "How many rows have island 'Dream' and sex 'female'?",
        "((df.island == 'Dream') & (df.sex == 'female')).sum()",
        count,
    ),
    Task(
        "penguins",
        "Which species has the lowest mean flipper_length_mm?",
        "df.groupby('species').flipper_length_mm.mean().idxmin()",
        one_of("species"),
    ),
    Task(
        "penguins",
        "What is the largest bill_length_mm among the rows whose species is 'Adelie'?",
        "df[df.species == 'Adelie'].bill_length_mm.max()",
        within("bill_length_mm"),
    ),
    Task(
        "penguins",
        "How many rows have a body_mass_g above the mean body_mass_g?",
        "(df.body_mass_g > df.body_mass_g.mean()).sum()",
        count,
    ),
    Task(
        "penguins",
        "What is the mean body_mass_g for sex 'male' minus the mean body_mass_g for sex 'female'?",
        "df[df.sex == 'male'].body_mass_g.mean() - df[df.sex == 'female'].body_mass_g.mean()",
        gap("body_mass_g"),
    ),
    Task(
        "penguins",
        "What is the island of the row with the largest body_mass_g?",
        "df.loc[df.body_mass_g.idxmax(), 'island']",
        one_of("island"),
    ),
    Task(
        "births",
        "What is the sum of births over the rows whose year is 2005?",
        "df[df.year == 2005].births.sum()",
        total("births"),
    ),
    Task(
        "births",
        "Which day_of_week has the highest mean births?",
        "df.groupby('day_of_week').births.mean().idxmax()",
        one_of("day_of_week"),
    ),
    Task(
        "births",
        "What is the mean of births over the rows whose day_of_week is 6 or 7?",
        "df[df.day_of_week >= 6].births.mean()",
        within("births"),
    ),
    Task(
        "births",
        "How many rows have a year of 2008 or later and more than 12000 births?",
        "((df.year >= 2008) & (df.births > 12000)).sum()",
        count,
    ),
    Task(
        "births",
        "What is the year of the row with the fewest births?",
        "df.loc[df.births.idxmin(), 'year']",
        one_of("year"),
    ),
    Task(
        "births",
        "Sum births for each year. What is the largest of those sums?",
        "df.groupby('year').births.sum().max()",
        total("births"),
    ),
    Task(
        "movies",
        "What percentage of the rows, from 0 to 100, have binary equal to 'PASS'?",
        "(df.binary == 'PASS').mean() * 100",
        percent,
    ),
    Task(
        "movies",
        "What is the median budget of the rows whose binary is 'FAIL'?",
        "df[df.binary == 'FAIL'].budget.median()",
        within("budget"),
    ),
    Task(
        "movies",
        "What is the title of the row with the highest domgross?",
        "df.loc[df.domgross.idxmax(), 'title']",
        one_of("title"),
    ),
    Task(
        "movies",
        "How many rows have a domgross of more than twice their budget?",
        "(df.domgross > 2 * df.budget).sum()",
        count,
    ),
    Task(
        "movies",
        "Profit is domgross minus budget. What is the largest profit among the rows whose binary is 'PASS'?",
        "(df.domgross - df.budget)[df.binary == 'PASS'].max()",
        total("domgross"),
    ),
    Task(
        "movies",
        "What is the mean budget of the 5 rows with the highest domgross?",
        "df.nlargest(5, 'domgross').budget.mean()",
        within("budget"),
    ),
    Task(
        "movies",
        "How many different values of year are there among the rows whose budget is above 50000000?",
        "df[df.budget > 50000000].year.nunique()",
        count,
    ),
]

# These have the form of the example in the prompt, which a small model can follow.
ONE_FILTER = [
    Task(
        "penguins",
        f"What is the mean {column} of the rows whose {label} is '{value}'?",
        f"df[df.{label} == '{value}'].{column}.mean()",
        within(column),
    )
    for column in ("bill_length_mm", "flipper_length_mm")
    for label, values in {"species": "Adelie Chinstrap", "island": "Dream Biscoe", "sex": "male female"}.items()
    for value in values.split()
]

TUNING = [
    Task(
        "penguins",
        "What is the smallest flipper_length_mm among the rows whose island is 'Biscoe'?",
        "df[df.island == 'Biscoe'].flipper_length_mm.min()",
        within("flipper_length_mm"),
    ),
    Task(
        "penguins",
        "Which island has the most rows whose sex is 'male'?",
        "df[df.sex == 'male'].island.value_counts().idxmax()",
        one_of("island"),
    ),
    Task(
        "births",
        "What is the standard deviation of births over the rows whose month is below 7?",
        "df[df.month < 7].births.std()",
        gap("births"),
    ),
    Task(
        "movies",
        "How many rows have a year before 2000 and binary equal to 'FAIL'?",
        "((df.year < 2000) & (df.binary == 'FAIL')).sum()",
        count,
    ),
    Task(
        "births",
        "Which month has the lowest median births?",
        "df.groupby('month').births.median().idxmin()",
        one_of("month"),
    ),
    Task(
        "movies",
        "What is the year of the row with the lowest budget?",
        "df.loc[df.budget.idxmin(), 'year']",
        one_of("year"),
    ),
]
