"""The packages that hold nothing of their own: other ways to reach the public names."""

from shardloop.exports import Package, export, mirror

export("compat.v1")(Package(1, ""))
export("compat.v2")(Package(2, ""))
mirror("version")

# For each public package, the private modules whose names TensorFlow publishes in it.
_PRIVATE_MODULES = {
    ("",): """
        client.session framework.constant_op framework.device framework.dtypes
        framework.indexed_slices framework.ops framework.random_seed framework.tensor
        framework.tensor_shape framework.tensor_spec framework.tensor_util eager.context
        eager.def_function eager.function ops.array_ops_stack ops.clip_ops ops.cond
        ops.control_flow_ops ops.functional_ops ops.gradients ops.gradients_impl ops.init_ops
        ops.histogram_ops ops.logging_ops ops.manip_ops ops.map_fn ops.numerics
        ops.resource_variable_ops ops.script_ops ops.sort_ops ops.special_math_ops ops.standard_ops
        ops.state_ops ops.tensor_array_ops ops.variable_scope ops.variable_v1 ops.variables
        ops.while_loop ops.partitioned_variables
    """,
    ("", "debugging"): "ops.check_ops ops.control_flow_assert",
    ("", "linalg"): "ops.array_ops ops.gen_array_ops ops.linalg_ops",
    ("", "math"): "ops.confusion_matrix ops.math_ops ops.gen_math_ops",
    ("", "random"): "ops.candidate_sampling_ops ops.random_ops ops.stateless_random_ops",
    ("", "strings"): "ops.string_ops",
    ("", "io"): "ops.parsing_ops ops.parsing_config",
    ("", "sparse"): "ops.sparse_ops",
    ("", "lookup"): "ops.lookup_ops",
    ("app",): "platform.app",
    ("bitwise",): "ops.bitwise_ops ops.gen_bitwise_ops",
    ("compat",): "util.compat",
    ("data",): "data",
    ("errors",): "framework.errors framework.errors_impl",
    ("flags",): "platform.flags",
    ("keras",): "keras",
    ("layers",): """
        layers.base layers.convolutional layers.core layers.layers layers.normalization
        layers.pooling
    """,
    ("logging",): "platform.tf_logging",
    ("losses",): "ops.losses.losses",
    ("metrics",): "ops.metrics",
    ("nest",): "util.nest",
    ("nn",): "ops.embedding_ops ops.gen_nn_ops ops.nn ops.nn_impl ops.nn_ops",
    ("test",): "platform.googletest platform.test",
    ("train",): """
        training.adagrad training.adam training.basic_session_run_hooks training.ftrl
        training.gradient_descent
        training.learning_rate_decay training.momentum training.monitored_session
        training.optimizer training.rmsprop training.server_lib training.session_run_hook
        training.training training.training_util training.saver training.session_manager
        training.checkpoint_management training.checkpoint_utils checkpoint.checkpoint
        checkpoint.checkpoint_management training.tracking.util
    """,
}

for _targets, _modules in _PRIVATE_MODULES.items():
    for _module in _modules.split():
        mirror(f"python.{_module}", *_targets)
mirror("contrib.framework.nest", "nest")

for _module in ["bfloat16", "topology", "tpu", "tpu_feed", "tpu_optimizer", "training_loop"]:
    mirror(f"python.tpu.{_module}", "contrib.tpu")
    mirror(f"contrib.tpu.python.tpu.{_module}", "contrib.tpu")
mirror("python.tpu.ops.tpu_ops", "contrib.tpu")
mirror("contrib.tpu.python.ops.tpu_ops", "contrib.tpu")
