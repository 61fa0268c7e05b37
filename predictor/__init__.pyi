from .evaluation import evaluate as evaluate
from .frames import LeaveJobsOut as LeaveJobsOut
from .frames import RetentionRegressor as RetentionRegressor
from .frames import corpus_frame as corpus_frame
from .mix import Prediction as Prediction
from .model import Model as Model
from .model import predict as predict
from .training import train as train
