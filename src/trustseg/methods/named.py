"""The base of the methods that are told which rater to imitate."""

from collections.abc import Sequence

from trustseg.errors import InputError
from trustseg.methods.protocol import Method
from trustseg.plan.heads import Task
from trustseg.plan.schema import Plan


class OfNamedRaters(Method):
    predicts_raters = True

    def __init__(self, plan: Plan, tasks: Sequence[Task]) -> None:
        if any(task.anonymous for task in tasks):
            raise InputError(
                f"The method {plan.method.name} learns each rater's habits, but the raters are anonymous.",
                "Name the raters and train with --raters named, or choose another method, such as tms.",
            )
        super().__init__(plan, tasks)
