from .evaluation import evaluate as evaluate
from .mix import Prediction as Prediction
from .model import Model as Model
from .model import predict as predict
from .training import train as train
