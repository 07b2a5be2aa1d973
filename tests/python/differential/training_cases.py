"""Optimisers, learning-rate schedules, monitored sessions and topologies."""

import functools
import tempfile

import numpy as np
import tensorflow.compat.v1 as tf

from harness import Cases, raised, sample

cases = Cases()
train = tf.train

OPTIMIZERS = {
    "sgd": lambda: train.GradientDescentOptimizer(0.1),
    "momentum": lambda: train.MomentumOptimizer(0.1, 0.8),
    "nesterov": lambda: train.MomentumOptimizer(lambda: 0.1, tf.constant(0.8), use_nesterov=True),
    "adagrad": lambda: train.AdagradOptimizer(0.1),
    "adadelta": lambda: train.AdadeltaOptimizer(0.5, 0.8, 0.01),
    "rmsprop": lambda: train.RMSPropOptimizer(0.1),
    "rmsprop_momentum": lambda: train.RMSPropOptimizer(0.1, 0.7, 0.5, 0.01),
    "rmsprop_centered": lambda: train.RMSPropOptimizer(0.1, 0.7, 0.5, 0.01, centered=True),
    "adam": lambda: train.AdamOptimizer(0.1),
    "adam_tuned": lambda: train.AdamOptimizer(0.1, 0.8, 0.9, 0.01, name="Tuned"),
    "ftrl": lambda: train.FtrlOptimizer(0.1),
    "ftrl_penalized": lambda: train.FtrlOptimizer(0.1, -0.3, 0.0, 0.4, 0.2, accum_name="Sums"),
    "ftrl_shrinking": lambda: train.FtrlOptimizer(
        0.1, l2_shrinkage_regularization_strength=0.3, beta=0.5, linear_name="Linear"
    ),
}


def started():
    session = tf.Session()
    session.run(tf.global_variables_initializer())
    return session


def trained(make, resource, dtype="float32"):
    """Three steps on a table, which has a sparse gradient, and a vector, which has a dense one."""
    table = tf.get_variable("table", initializer=sample(4, 2, dtype=dtype), use_resource=resource)
    scale = tf.Variable(sample(2, seed=1, dtype=dtype), name="scale", use_resource=resource)
    tf.Variable(1.0, name="unused")
    rows = tf.placeholder(tf.int32, [None])
    loss = tf.reduce_sum(tf.sin(tf.gather(table, rows) * scale))
    optimizer = make()
    step = optimizer.minimize(loss, train.get_or_create_global_step())
    with started() as session:
        for batch in ([0, 2, 0], [3], [2, 2, 0]):
            session.run(step, {rows: batch})
        values = session.run(tf.global_variables())
    slots = {name: optimizer.get_slot(table, name).name for name in optimizer.get_slot_names()}
    kinds = [v.op.type for v in optimizer.variables()]
    return [values, slots, [v.name for v in optimizer.variables()], kinds, step.name]


for _name, _make in OPTIMIZERS.items():
    cases.add(f"{_name}_reference", functools.partial(trained, _make, False))
    cases.add(f"{_name}_resource", functools.partial(trained, _make, True))
cases.add("nesterov_float64", lambda: trained(OPTIMIZERS["nesterov"], True, "float64"))
cases.add("adam_float64", lambda: trained(OPTIMIZERS["adam_tuned"], True, "float64"))


class SignMomentum(train.Optimizer):
    """Has each kind of slot, and is not linear in a row's gradient."""

    def __init__(self):
        super().__init__(False, "Sign")

    def _create_slots(self, var_list):
        self._create_non_slot_variable(1.0, "rate", var_list[0])
        for v in var_list:
            self._zeros_slot(v, "sum", self._name)
            self._get_or_make_slot(v, tf.ones([]), "calls", "Calls")
            ones = tf.ones_initializer()
            self._get_or_make_slot_with_initializer(v, ones, v.shape, v.dtype, "ones", self._name)

    def _prepare(self):
        self._rate = self._get_non_slot_variable("rate", tf.get_default_graph())

    def _apply_dense(self, grad, var):
        total = self.get_slot(var, "sum").assign_add(tf.sign(grad))
        return tf.group(
            var.assign_sub(self._rate * total), self.get_slot(var, "calls").assign_add(1)
        )

    def _apply_sparse(self, grad, var):
        return tf.scatter_sub(var, grad.indices, self._rate * tf.sign(grad.values))

    _resource_apply_dense = _apply_dense

    def _resource_apply_sparse(self, grad, handle, indices):
        return self._apply_sparse(tf.IndexedSlices(grad, indices), handle)

    def _finish(self, update_ops, name_scope):
        with tf.control_dependencies(update_ops):
            return tf.group(self._rate.assign(self._rate * 0.5), name=name_scope)


class Decoupled(train.Optimizer):
    """Replaces `apply_gradients` whole and makes its own variables, as BERT's optimiser does."""

    def __init__(self):
        super().__init__(False, "Decoupled")

    def apply_gradients(self, grads_and_vars, global_step=None, name=None):
        writes = []
        for grad, var in grads_and_vars:
            if grad is not None:
                zeros = tf.zeros_initializer()
                m = tf.get_variable(
                    f"{var.op.name}/m", var.shape, initializer=zeros, trainable=False
                )
                mean = tf.multiply(0.9, m) + tf.multiply(0.1, grad)
                writes += [var.assign(var - 0.1 * (mean + 0.01 * var)), m.assign(mean)]
        return tf.group(*writes, name=name)


class RowAdam(train.AdamOptimizer):
    """Uses the attributes of the optimiser that it derives from."""

    def _resource_apply_sparse(self, grad, handle, indices):
        power, _ = self._get_beta_accumulators()
        return tf.scatter_sub(handle, indices, self._lr_t * power * tf.square(grad))

    def _resource_apply_dense(self, grad, handle):
        return super()._resource_apply_dense(grad * self._beta1_t, handle)


cases.table(
    subclass_reference=lambda: trained(SignMomentum, False),
    subclass_resource=lambda: trained(SignMomentum, True),
    subclass_of_apply_gradients=lambda: trained(Decoupled, True),
    subclass_of_adam=lambda: trained(RowAdam, True),
)


@cases
def slot_names():
    loss = tf.square(tf.get_variable("w", initializer=1.0))
    first = train.AdamOptimizer()
    steps = [first.minimize(loss), first.minimize(loss), train.AdamOptimizer().minimize(loss)]
    with tf.variable_scope("o"):
        steps.append(train.AdamOptimizer().minimize(loss, name="step"))
    with tf.name_scope("n"):
        steps.append(train.AdagradOptimizer(0.1).minimize(loss))
    return [[step.name for step in steps], tf.get_collection("train_op") == steps]


@cases
def constraints_and_seeds():
    w = tf.Variable([1.0, 2.0], constraint=lambda x: tf.maximum(x, 0.5))
    other = tf.Variable(3.0)
    optimizer = train.GradientDescentOptimizer(1)
    step = optimizer.minimize(w * other, var_list=[w], grad_loss=tf.constant([0.25, 0.125]))
    pairs = optimizer.compute_gradients(w * w, gate_gradients=optimizer.GATE_GRAPH)
    with started() as session:
        session.run(step)
        return [session.run([w, other]), pairs]


@cases
def optimizer_mistakes():
    sgd = train.GradientDescentOptimizer(0.1)
    empty = raised(sgd.minimize, tf.constant(1.0))
    w = tf.Variable([1.0, 2.0], constraint=tf.abs)
    return [
        empty,
        raised(sgd.minimize, tf.constant(1.0)),
        raised(sgd.minimize, tf.constant(1)),
        raised(sgd.minimize, w * 2, gate_gradients=7),
        raised(sgd.minimize, tf.gather(w, 0)),
        raised(sgd.apply_gradients, []),
        raised(sgd.apply_gradients, [(None, w)]),
        raised(sgd.apply_gradients, [(tf.zeros([3]), w)]),
        raised(train.Optimizer(False, "Base").minimize, w * 2),
        raised(train.Optimizer, False, ""),
        raised(train.AdagradOptimizer, 0.1, 0.0),
    ]


def schedule(name, function, *args, **kwargs):
    def program():
        step = tf.placeholder(tf.int64, [])
        rate = (
            function(step, *args, **kwargs)
            if name == "piecewise"
            else function(args[0], step, *args[1:], **kwargs)
        )
        with tf.Session() as session:
            return np.array([session.run(rate, {step: n}) for n in (0, 1, 4, 9, 10, 11, 23, 40)])

    cases.add(name, program)


schedule("exponential", train.exponential_decay, 0.1, 4, 0.5)
schedule("exponential_stairs", train.exponential_decay, np.float64(0.5), 4, 0.5, True)
schedule("natural_exp", train.natural_exp_decay, 0.1, 4, 0.3)
schedule("natural_exp_stairs", train.natural_exp_decay, 0.1, 4, 0.3, staircase=True)
schedule("inverse_time", train.inverse_time_decay, 0.1, 4.5, 0.3)
schedule("inverse_time_stairs", train.inverse_time_decay, 0.1, 4, 0.3, staircase=True)
schedule("polynomial", train.polynomial_decay, 0.1, 10)
schedule("polynomial_cycle", train.polynomial_decay, 0.1, 10, 0.01, 0.5, cycle=True)
schedule("cosine", train.cosine_decay, 0.1, 20, alpha=0.1)
schedule("restarts", train.cosine_decay_restarts, 0.1, 10)
schedule("restarts_even", train.cosine_decay_restarts, 0.1, 10, 1.0, 0.5, 0.1)
schedule("piecewise", train.piecewise_constant, [4, 10], [1.0, 0.5, 0.1])
cases.table(
    schedule_mistakes=lambda: [
        raised(train.piecewise_constant, 1, [1, 2], [0.1, 0.2]),
        raised(train.piecewise_constant, 1, [1.5], [0.1, 0.2]),
        raised(train.piecewise_constant, 1, [1], [0.1, 2]),
        raised(train.cosine_decay, 0.1, None, 10),
    ]
)


class Recorder(train.SessionRunHook):
    """Logs each call, and raises the errors in `faults` once each."""

    def __init__(self, log, name="", request=None, **faults):
        self.log, self.name, self.request, self.faults = log, name, request, faults

    def note(self, event, *details):
        self.log.append([self.name + event, *details])
        if event in self.faults:
            raise self.faults.pop(event)

    def begin(self):
        self.note("begin", tf.get_default_graph().finalized)

    def after_create_session(self, session, coord):
        self.note("create", session.graph.finalized, coord.should_stop())

    def before_run(self, run_context):
        self.note("before", run_context.original_args.feed_dict is None)
        return self.request

    def after_run(self, run_context, run_values):
        self.note("after", run_values.results)

    def end(self, session):
        self.note("end")


def counter():
    return tf.assign_add(train.get_or_create_global_step(), 1)


@cases
def hook_protocol():
    log, step = [], counter()
    x = tf.placeholder(tf.float32, [])
    hook = Recorder(log, request=train.SessionRunArgs({"x": [x * 2], "op": step.op}, {x: 3}))
    last = train.FinalOpsHook({"x": x}, {x: 5})
    hooks = [hook, train.StopAtStepHook(num_steps=2), last]
    wanted = {"step": step, "more": (x + 1, "global_step:0")}
    with train.MonitoredTrainingSession(
        hooks=hooks, chief_only_hooks=[Recorder(log, "chief ")]
    ) as s:
        log.append([raised(s.run, x, {x: 1}), raised(tf.constant, 1), last.final_ops_values])
        while not s.should_stop():
            found = s.run(wanted)
            log.append([found["step"], found["more"][0]])
        log.append(raised(s.run, step))
    return [list(log), last.final_ops_values, s.should_stop(), s.graph, raised(s.close)]


@cases
def errors_that_leave_the_block():
    step, logs = counter(), []
    ended = tf.errors.OutOfRangeError(None, None, "done")
    for fault in (ended, StopIteration(), KeyError(), tf.errors.DataLossError(None, None, "torn")):
        log = []

        def block(log=log, fault=fault):
            with train.MonitoredSession(hooks=[Recorder(log, after=fault)]) as session:
                session.run(step)

        logs.append([raised(block), [entry[0] for entry in log], step.graph.finalized])
    return logs


@cases
def recovery():
    log, step = [], counter()
    faults = {
        "create": tf.errors.UnavailableError(None, None, "not yet"),
        "after": tf.errors.AbortedError(None, None, "lost"),
    }
    with train.MonitoredSession(hooks=[Recorder(log, **faults)]) as session:
        log.append([session.run(step), session.run(step)])
    with train.SingularMonitoredSession([Recorder(log, after=faults["after"])]) as session:
        log.append([raised(session.run, step), session.raw_session().run(step)])
    return log


@cases
def step_functions():
    log, step = [], counter()
    hook = Recorder(log, after=tf.errors.AbortedError(None, None, "lost"))

    def two_runs(step_context):
        return [step_context.run_with_hooks(step), step_context.run_with_hooks(step)]

    with train.MonitoredSession(hooks=[hook]) as session:
        log.append(session.run_step_fn(two_runs))
        log.append(session.run_step_fn(lambda step_context: step_context.session.run(step)))
        session.run_step_fn(lambda step_context: step_context.request_stop())
        log.append("not reached")
    return log


@cases
def scaffolds():
    w = tf.Variable(1.0)
    local = tf.Variable(0.0, collections=["local_variables"])
    x, y = tf.placeholder(tf.float32, []), tf.placeholder(tf.float32, [])
    bump, nothing = w.assign_add(1), tf.no_op()
    first = train.Scaffold(
        [w.assign(x)],
        {x: 5},
        lambda _, session: session.run(bump),
        local_init_op=local.assign(w * y),
    )
    second = train.Scaffold(copy_from_scaffold=first, local_init_feed_dict={y: 10})
    with train.SingularMonitoredSession(scaffold=second) as session:
        values = session.run([w, local])
    return [
        values,
        raised(train.SingularMonitoredSession, scaffold=train.Scaffold(init_op=nothing)),
        raised(train.SingularMonitoredSession, scaffold=train.Scaffold(local_init_op=nothing)),
        raised(train.Scaffold, copy_from_scaffold=1),
    ]


@cases
def a_worker_without_a_chief_fails():
    counter()
    train.MonitoredTrainingSession(is_chief=False, max_wait_secs=1)


@cases
def stop_rules():
    missing = raised(train.MonitoredSession, hooks=[train.StopAtStepHook(last_step=1)])
    step, counts = counter(), []
    for hook in (train.StopAtStepHook(last_step=0), train.StopAtStepHook(last_step=2.5)):
        with train.MonitoredSession(hooks=[hook]) as session:
            counts.append([])
            while not session.should_stop():
                counts[-1].append(session.run(step))
    return [missing, counts, raised(train.StopAtStepHook), raised(train.StopAtStepHook, 1, 1)]


@cases
def a_coordinator_stops_the_session():
    step, coords = counter(), []

    class Keeper(train.SessionRunHook):
        def after_create_session(self, session, coord):
            coords.append(coord)

    session = train.MonitoredSession(hooks=[Keeper()])
    session.run(step)
    with coords[-1].stop_on_exception():
        raise tf.errors.AbortedError(None, None, "lost")
    seen = [session.should_stop(), len(coords), session.run(step)]
    with coords[-1].stop_on_exception():
        raise KeyError
    return [seen, session.should_stop(), raised(session.close)]


@cases
def a_block_after_its_supervisor_has_stopped_fails():
    counter()
    supervisor = train.Supervisor()
    with supervisor.managed_session():
        supervisor.stop()
        raise KeyError


@cases
def arguments_that_cannot_be_meant():
    one, graph = tf.constant(1), tf.get_default_graph()
    with tempfile.TemporaryDirectory() as folder, tf.summary.FileWriter(folder) as writer:
        return [
            raised(writer.add_graph, "graph"),
            raised(writer.add_graph, graph, graph_def=graph.as_graph_def()),
            raised(train.batch_join, [{"a": one}, {"b": one}], 2),
            raised(train.batch, [one, one], 2, shapes=[[]]),
            raised(train.ClusterSpec, {"worker": [2222]}),
        ]


@cases
def topologies():
    places = [[[0, 0, 0, 0], [199, 0, 0, 1]], [[0, 1, 0, 0], [3, 1, 0, 1]]]
    made = tf.tpu.experimental.Topology(mesh_shape=[200, 2, 1, 2], device_coordinates=places)
    read = tf.tpu.experimental.Topology(made.serialized())
    found = [int(read.task_ordinal_at_coordinates(at)) for at in ([3, 1, 0, 1], [1, 1, 0, 1])]
    sizes = [read.num_tasks, read.num_tpus_per_task, read.mesh_rank]
    return [made.serialized(), read.mesh_shape, read.device_coordinates, found, sizes]


def averaged(resource, **options):
    step = tf.Variable(0, name="step", trainable=False)
    with tf.variable_scope("model"):
        w = tf.get_variable("w", initializer=sample(2), use_resource=resource)
    square = tf.square(w, name="square")
    counted = options.pop("counted", False)
    ema = train.ExponentialMovingAverage(0.75, step if counted else None, **options)
    before = ema.average(w), ema.average_name(w)
    update = ema.apply([w, square])
    session = started()
    seen = []
    for _ in range(3):
        session.run([w.assign(w * 2), step.assign_add(1)])
        session.run(update)
        seen.append(session.run([ema.average(w), ema.average(square)]))
    return before, seen, ema.average_name(square), [v.name for v in tf.moving_average_variables()]


cases.table(
    moving_average=lambda: averaged(False),
    moving_average_counted=lambda: averaged(True, counted=True, name="Mean"),
    moving_average_debiased=lambda: averaged(False, zero_debias=True),
    moving_average_of_integers_fails=lambda: train.ExponentialMovingAverage(0.5).apply(
        [tf.Variable(1)]
    ),
)


@cases
def moving_average_in_a_branch():
    training = tf.placeholder(tf.bool, [])
    mean = tf.reduce_mean(sample(3, 2), 0, name="mean")
    ema = train.ExponentialMovingAverage(0.5)

    def update():
        with tf.control_dependencies([ema.apply([mean])]):
            return tf.identity(mean)

    used = tf.cond(training, update, lambda: ema.average(mean))
    session = started()
    return [session.run(used, {training: flag}) for flag in (False, True, True, False)]


@cases
def a_hook_feeds():
    x = tf.placeholder(tf.int32, [])
    values = iter([3, 4])
    double = x * 2
    with train.MonitoredSession(hooks=[train.FeedFnHook(lambda: {x: next(values)})]) as session:
        return [session.run(double), session.run(double)]


def templated(**options):
    def model(x, units):
        ones = tf.ones_initializer()
        for _ in range(2):
            x = tf.layers.dense(x, units, kernel_initializer=ones)
        return x * tf.get_variable("gain", initializer=2.0)

    with tf.variable_scope("made"):
        first = tf.make_template("net", model, units=2, **options)
    second = tf.make_template("net", model, units=3)
    results = []
    for scope in ("a", "a", "b"):
        with tf.variable_scope(scope):
            results += [first(tf.ones([1, 2])), second(tf.ones([1, 2]))]
    return results, first.variable_scope.name, [v.name for v in second.trainable_variables]


@cases
def template_with_an_unshared_variable_fails():
    template = tf.make_template("net", lambda: tf.Variable(1.0))
    return template(), template()


cases.table(
    template=templated,
    template_scoped_at_once=lambda: templated(create_scope_now_=True),
    template_named=lambda: templated(unique_name_="only"),
)


@cases
def gradient_check():
    x, w = tf.constant(sample(2, 3, dtype="float64")), tf.constant(sample(3, dtype="float64"))
    y = tf.gather(x, [1, 1]) ** 3 * w
    starts = [sample(2, 3, seed=1, dtype="float64"), sample(3, seed=2, dtype="float64")]
    with tf.Session():
        return (
            tf.test.compute_gradient([x, w], [[2, 3], [3]], y, [2, 3], starts, delta=0.25),
            float(tf.test.compute_gradient_error(x, [2, 3], y, [2, 3], starts[0], delta=0.25)),
        )
