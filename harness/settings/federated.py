from typing import Literal

from gradwave.harness.settings.algorithms import AlgorithmSettings


class FedAvgSettings(AlgorithmSettings):
    kind: Literal["fedavg"] = "fedavg"


class FedProxSettings(AlgorithmSettings):
    kind: Literal["fedprox"] = "fedprox"


class FedAsyncSettings(AlgorithmSettings):
    kind: Literal["fedasync"] = "fedasync"


class FedBuffSettings(AlgorithmSettings):
    kind: Literal["fedbuff"] = "fedbuff"
