"""What a learner receives."""

from dataclasses import dataclass

from .layout import Tree


@dataclass(slots=True, eq=False)
class Rollout:
    """What an actor sent. The arrays stay valid for as long as you keep them, or any view of them."""

    data: Tree
    version: int  # of the weights that made it; 0 if the actor had fetched none
    actor: int  # the sender's `Actor.number`
