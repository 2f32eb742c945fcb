"""Designs and their splits from a few columns, with no image behind them."""

import numpy as np
import pandas as pd

from fmridecode.config.settings import SplitSettings
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.folds import make_split
from fmridecode.inference.held_out import HeldOut
from fmridecode.targets.catalogue import target_of


def table_of(labels, **columns):
    """Classes as a string or a list of names, or floats. A string gives a column its letters."""
    columns = {name: [*own] if isinstance(own, str) else own for name, own in columns.items()}
    labels = [*labels]
    is_rating = isinstance(labels[0], float)
    table = pd.DataFrame({"rating" if is_rating else "condition": labels} | columns)
    usual = {"subject": "s", "run": "", "event": table.index, "condition": "trial"}
    usual |= {"group": None, "session": None, "task": None, "onset": np.nan, "first_volume": 0}
    table = table.assign(**{name: own for name, own in usual.items() if name not in table})
    return table.assign(run=table["subject"].astype(str) + "/" + table["run"].astype(str))


def design_of(table, settings, metric=None):
    column = "rating" if "rating" in table else None
    target = target_of(sorted(set(table["condition"])), column, metric)
    return Exchangeability.of(table, target, settings)


def held_out_of(table, within=None, metric=None, **options):
    settings = SplitSettings(**{"folds": "all", "validation_share": 0} | options)
    split = make_split(design_of(table, settings, metric), settings)
    return HeldOut(split.design, split.folds, within)
