from .agents.making import make_env as make_env
from .agents.policies import as_allocation as as_allocation
from .agents.policies import as_controller as as_controller
from .agents.policies import as_selection as as_selection
from .harness.kernel.controllers import Observation as Observation
from .harness.kernel.exchange import Sent as Sent
from .harness.kernel.messages import Message as Message
from .harness.kernel.node import Node as Node
from .harness.networks.cellular.allocation import Senders as Senders
from .harness.networks.protocol import Link as Link
from .harness.support.errors import GradwaveError as GradwaveError
from .harness.support.errors import InputError as InputError
from .store.results import Results as Results
from .store.results import load as load
from .studies.study import run as run
from .training.algorithms.base import Algorithm as Algorithm
from .training.algorithms.base import Update as Update
from .training.algorithms.federated.selection.seen import Candidate as Candidate
from .training.algorithms.federated.selection.seen import Candidates as Candidates

__version__: str
