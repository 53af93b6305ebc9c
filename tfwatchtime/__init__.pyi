from . import callbacks as callbacks
from . import candidates as candidates
from . import data as data
from . import evaluation as evaluation
from . import features as features
from . import graph as graph
from . import layers as layers
from . import losses as losses
from . import matching as matching
from . import methods as methods
from . import metrics as metrics
from . import models as models
from . import serving as serving
from . import table as table
from . import tasks as tasks
from ._utils.errors import InputError as InputError
from .evaluation import evaluate as evaluate
from .evaluation import plots as plots
from .layers.decoded import decoded as decoded
from .models import compare as compare
from .registry.custom_models import export as export
from .table import Table as Table

__version__: str
