"""`--positive` and `--cutoff`: which class a decision is about, and from what probability."""

from invase_service.bundle.manifest import Target
from invase_service.engine.predictions import class_index, positive_class
from invase_service.errors import InvaseError
from invase_service.parsing.cells import ParseError
from invase_training.core.request import Request


def with_decision(target: Target, request: Request) -> Target:
    if request.positive is None and request.cutoff is None:
        return target
    cutoff = 0.5 if request.cutoff is None else request.cutoff
    if not 0 < cutoff < 1:
        raise InvaseError("--cutoff must be a probability between 0 and 1, such as 0.2.")
    if len(target.classes) != 2:
        has = f"has {len(target.classes)}" if target.classes else "is a number"
        raise InvaseError(f"--positive and --cutoff need two classes, and the target {has}.")
    name = request.positive
    if name is None:
        if (conventional := positive_class(target)) is None:
            raise InvaseError("--cutoff is the probability of one class. Name it with --positive.")
        name = target.classes[conventional]
    try:
        positive = target.classes[class_index(target.classes, name)]
    except (LookupError, ParseError) as error:
        raise InvaseError(f"--positive: {error}") from None
    return target.model_copy(update={"positive": positive, "cutoff": cutoff})
