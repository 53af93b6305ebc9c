"""Watch-time methods. Each file holds one method's label, loss and decode."""

from tfwatchtime.methods.base import METHODS_BY_NAME as METHODS_BY_NAME
from tfwatchtime.methods.base import Method
from tfwatchtime.methods.base import resolve_method as resolve_method
from tfwatchtime.methods.cqe import CQE
from tfwatchtime.methods.cread import CREAD
from tfwatchtime.methods.cwm import CWM
from tfwatchtime.methods.distill_emd import DistillEMD
from tfwatchtime.methods.distill_softmax import DistillSoftmax
from tfwatchtime.methods.duration_quantile import DurationQuantile
from tfwatchtime.methods.egmn import EGMN
from tfwatchtime.methods.emd import EMD
from tfwatchtime.methods.hegm import HEGM
from tfwatchtime.methods.regression import Regression
from tfwatchtime.methods.tpm import TPM
from tfwatchtime.methods.weighted_logloss import WeightedLogloss
from tfwatchtime.methods.ziln import ZILN

__all__ = [
    "CQE",
    "CREAD",
    "CWM",
    "EGMN",
    "EMD",
    "HEGM",
    "TPM",
    "ZILN",
    "DistillEMD",
    "DistillSoftmax",
    "DurationQuantile",
    "Method",
    "Regression",
    "WeightedLogloss",
]  # fmt: skip
