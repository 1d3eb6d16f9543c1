"""Private. One file per method, behind the protocol in `protocol`."""

from collections.abc import Callable, Sequence

from trustseg.data.heads import Task
from trustseg.data.plan import Plan
from trustseg.methods.protocol import Method
from trustseg.methods.tms import Tms

_METHODS: dict[str, Callable[[Plan, Sequence[Task]], Method]] = {"tms": Tms}


def method_for(plan: Plan, tasks: Sequence[Task]) -> Method:
    return _METHODS[plan.method.name](plan, tasks)
