from .dry_run import place as place
from .placement.explain import Placement as Placement
