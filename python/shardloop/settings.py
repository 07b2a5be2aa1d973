"""The choices that hold for the whole process."""

from dataclasses import dataclass

DEFAULT_CORES = 8
MAX_CORES = 4096
VERSIONS = {1: "1.15.5", 2: "2.15.0"}
# Nothing listens here, and nothing connects: the name only has to be recognised.
TPU_ADDRESS = "shardloop.invalid:8470"


@dataclass
class Settings:
    dialect: int = 1
    cores: int = DEFAULT_CORES  # Of all hosts.
    # The parts of TensorFlow 2's behaviour that a program can switch.
    integer_dimensions: bool = False
    resource_variables: bool = False
    eager: bool = False
    tensor_equality: bool = False
    control_flow_v2: bool = False
    run_functions_eagerly: bool = False
    # Counts the times that the global seed was set, after which traced functions start afresh.
    seed_epoch: int = 0

    def use_v2_behavior(self, enabled: bool) -> None:
        self.integer_dimensions = self.resource_variables = enabled
        self.eager = self.tensor_equality = self.control_flow_v2 = enabled


settings = Settings()
