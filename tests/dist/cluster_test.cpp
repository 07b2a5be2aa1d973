#include <filesystem>
#include <random>
#include <thread>

#include "dist/wire.h"
#include "memory_network.h"
#include "ops/table.h"
#include "train/preparation.h"

namespace shardloop::dist {
namespace {

using namespace std::chrono_literals;

Variable zeros_variable(const Graph& graph, const Shape& shape) {
  return make_variable(graph, Tensor(DType::kFloat32, shape));
}

// An embedding and a dense layer.
Operation small_model(const Graph& graph, Optimizer& optimizer, std::int64_t rows = 10) {
  const Variable table = make_variable(graph, noise<float>({rows, 4}, 1));
  const Variable weights = make_variable(graph, noise<float>({4, 3}, 2));
  const Value loss = reduce_sum(square(matmul(gather(table, ints({1, 7, 1})), weights) - 1));
  return optimizer.minimize(loss, {.global_step = global_step(graph)});
}

TEST(Cluster, OneWorkerTrainsAsOneProcessDoes) {
  for (const int servers : {1, 2}) {
    GradientDescent descent(0.01);
    Momentum momentum(0.01);
    Adagrad adagrad(0.1);
    RMSProp rms_prop(0.01);
    Adam adam(0.1);
    for (Optimizer* optimizer :
         std::vector<Optimizer*>{&descent, &momentum, &adagrad, &rms_prop, &adam}) {
      const MemoryCluster cluster(servers);
      const Graph graph;
      const Operation train = small_model(graph, *optimizer);
      Session alone = started(graph);
      Session shared = cluster.start(graph);
      for (int step = 0; step < 3; ++step) {
        alone.run(train);
        const std::int64_t requests = cluster.requests_of([&] { shared.run(train); });
        EXPECT_TRUE(servers > 1 || requests == 2) << requests;
      }
      EXPECT_EQ(numbers(shared.run(variables(graph))), numbers(alone.run(variables(graph))));
    }
  }
}

// Reads, writes, branches and loops in any order, on two servers and the worker itself.
TEST(Cluster, RandomOrderedProgramsGiveWhatOneProcessDoes) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 bits(seed);
    const MemoryCluster cluster(2);
    const Graph graph;
    std::vector<Variable> all;
    Values values{constant(graph, floats({1, 2}))};
    for (const char* device : {"/job:ps/task:0", "/job:ps", "/job:ps/task:1", ""}) {
      set_device(all.emplace_back(make_variable(graph, floats({3, 5}))), device);
    }
    std::vector<Operation> last;
    for (int i = 0; i < 12; ++i) {
      const ControlDependencies after(graph, last);
      const Variable& v = all[bits() % all.size()];
      const Value x = values[bits() % values.size()];
      const auto once_more = [&](const Values& n) { return Values{n[0] + 1, v.assign_add(n[1])}; };
      switch (bits() % 8) {
        case 0: values.push_back(v.read()); break;
        case 1: values.push_back(v.assign(x)); break;
        case 2: values.push_back(v.assign(v.read() - x)); break;
        case 3: values.push_back(x + values[bits() % values.size()]); break;
        case 4: values.push_back(reduce_sum(x) + gather(v, ints({1, 0}))); break;
        case 5: values.push_back(v.scatter_add(ints({1, 1}), x)); break;
        case 6:
          values.push_back(cond(
              reduce_sum(x) > 4, [&] { return v.assign_sub(x); }, [&] { return v.read(); })[0]);
          break;
        default:
          values.push_back(while_loop(graph, [](const Values& n) { return n[0] < 2; }, once_more,
                                      {constant(graph, 0), x})[1]);
      }
      last = {values.back().op()};
    }
    const Values fetched{values[bits() % values.size()], values.back()};
    Session alone = started(graph);
    Session shared = started(graph, cluster.options());
    EXPECT_EQ(numbers(shared.run(fetched)), numbers(alone.run(fetched))) << "seed " << seed;
    EXPECT_EQ(numbers(shared.run(all)), numbers(alone.run(all))) << "seed " << seed;
  }
}

TEST(Cluster, AnUnorderedReadSeesTheValueFromBeforeTheRun) {
  const MemoryCluster cluster;
  const Graph graph;
  const Variable table = make_variable(graph, floats({4, 5}));
  const Variable index = make_variable(graph, ints({1}));
  const Operation clear = table.assign(floats({0, 0})).op();
  const Value late = gather(table, reshape(index, {1}));
  EXPECT_EQ(numbers(cluster.start(graph).run({late, clear})[0]), Numbers{5});
}

TEST(Cluster, WorkersNeitherLoseNorRepeatUpdatesWhenRepliesAreLost) {
  constexpr int kSteps = 60;
  MemoryCluster cluster;
  const Graph graph;
  const Variable w = zeros_variable(graph, {3});
  const Variable count = zeros_variable(graph, {});
  // The sum keeps the step from being one request.
  const Value one = reduce_sum(w * 0) + 1;
  Adam adam;
  const Operation step = adam.apply_gradients({{ones_like(w) * one, w}}, global_step(graph));
  const Operation train = group(graph, {step, count.assign(count + one).op()});
  Session chief = cluster.start(graph);
  Session other(graph, cluster.options(1));
  cluster.network.losing_every = 7;
  {
    std::vector<std::jthread> threads;
    for (Session* session : {&chief, &other, &other}) {
      threads.emplace_back([&train, session] {
        for (int i = 0; i < kSteps; ++i) session->run(train);
      });
    }
  }
  Session alone = started(graph);
  for (int i = 0; i < 3 * kSteps; ++i) alone.run(train);
  EXPECT_EQ(numbers(chief.run(variables(graph))), numbers(alone.run(variables(graph))));
  EXPECT_EQ(numbers(chief.eval(global_step(graph))), Numbers{3 * kSteps});
}

TEST(Cluster, OnlyTheTouchedRowsMove) {
  Adagrad adagrad(0.1);
  Adam adam(0.1);
  for (Optimizer* optimizer : std::vector<Optimizer*>{&adagrad, &adam}) {
    const MemoryCluster cluster;
    const Graph graph;
    const Operation train = small_model(graph, *optimizer, 5000);
    const Value table = identity(variables(graph)[0].read());
    const Values lookup{gather(table, ints({1, 3, 7})), shape(table)};
    Session alone = started(graph);
    Session shared = cluster.start(graph);
    const std::int64_t before = cluster.network.bytes;
    alone.run(train);
    EXPECT_EQ(cluster.requests_of([&] { shared.run(train); }), 2);
    EXPECT_EQ(numbers(shared.run(lookup)), numbers(alone.run(lookup)));
    // The table has 80,000.
    EXPECT_LT(cluster.network.bytes - before, 4000);
  }
}

TEST(Cluster, ALoopReadsAVariableOnce) {
  const MemoryCluster cluster;
  const Graph graph;
  const Variable w = make_variable(graph, 2.0);
  const Value power = while_loop(
      graph, [](const Values& n) { return n[0] < 20; },
      [&](const Values& n) { return Values{n[0] * w}; }, {constant(graph, 1.0)})[0];
  const Value slope = gradients(power, {w})[0].values;
  Session session = cluster.start(graph);
  EXPECT_LE(cluster.requests_of(
                [&] { EXPECT_EQ(numbers(session.run({power, slope})), (Numbers{32, 80})); }),
            2);
}

TEST(Cluster, ARestartedServerAbortsTheSessionAndTheChiefRestores) {
  const std::string folder = testing::TempDir() + "cluster" + std::to_string(random_identity());
  MemoryCluster cluster(2);
  const Graph graph;
  const Variable w = zeros_variable(graph, {});
  const Operation train =
      group(graph, {w.assign_add(2).op(), global_step(graph).assign_add(1).op()});
  place_variables(graph, cluster.spec);
  {
    MonitoredSession chief(
        graph, {.connect = [&] { return std::make_shared<Session>(graph, cluster.options()); },
                .checkpoint_dir = folder,
                .save_checkpoints = {.steps = 3}});
    Session plain(graph, cluster.options(1));
    train::prepare_as_worker(plain, {});
    for (int i = 0; i < 4; ++i) chief.run(train);
    EXPECT_EQ(numbers(plain.eval(w)), Numbers{8});
    cluster.restart(0);
    EXPECT_TRUE(
        fails(ErrorCode::kAborted, {"/job:ps/task:0", "restarted"}, [&] { plain.eval(w); }));
    chief.run(train);
    EXPECT_EQ(numbers(chief.run(variables(graph))), (Numbers{8, 4}));
  }
  std::filesystem::remove_all(folder);
}

TEST(Cluster, ASilentOrAbsentTaskIsNamedAndAWaitCanBeStopped) {
  MemoryCluster cluster(1, {.timeout = 20ms});
  const Graph graph;
  const Variable w = zeros_variable(graph, {});
  Session session = cluster.start(graph);
  cluster.network.silent = true;
  const auto read = [&] { session.eval(w); };
  EXPECT_TRUE(fails(ErrorCode::kDeadlineExceeded, {"/job:ps/task:0 at ps:1", "silent"}, read));
  cluster.network.silent = false;
  EXPECT_EQ(numbers(session.eval(w)), Numbers{0});
  cluster.ps[0].reset();
  EXPECT_TRUE(fails(ErrorCode::kDeadlineExceeded, {"/job:ps/task:0", "refused"}, read));

  const Task patient(cluster.network, {{"ps", {"ps:1"}}, {"w", {"w:1"}}}, "w", 0, {.timeout = 1h});
  Session waiting(graph, {.target = patient.target()});
  const std::jthread closer([&] { waiting.close(); });
  EXPECT_TRUE(fails(ErrorCode::kCancelled, {}, [&] { waiting.eval(w); }));
}

TEST(Cluster, NoVariableIsPlacedInAGap) {
  MemoryCluster cluster;
  const Graph graph;
  const Variable a = zeros_variable(graph, {});
  const Variable b = zeros_variable(graph, {});
  ClusterSpec with_gap = cluster.spec;
  with_gap["ps"].emplace_back();
  place_variables(graph, with_gap);
  Session session(graph, cluster.options());
  session.run(variables_initializer(graph));
  EXPECT_EQ(numbers(session.run({a, b})), (Numbers{0, 0}));
}

TEST(Cluster, MistakesAreRefused) {
  MemoryCluster cluster;
  const Graph graph;
  const Variable w = zeros_variable(graph, {2});
  const Variable lost = zeros_variable(graph, {});
  set_device(w, "/job:ps");
  set_device(lost, "/job:ps/task:5");
  Session session(graph, cluster.options());
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {"uninitialized"}, [&] { session.eval(w); }));
  EXPECT_TRUE(refuses({"no such task"}, [&] { session.eval(lost); }));
  session.run(w.initializer());
  EXPECT_TRUE(refuses({"/job:ps/task:0", "indices"}, [&] { session.eval(gather(w, 2)); }));

  const Graph other;
  zeros_variable(other, {3});
  EXPECT_TRUE(refuses({"already has", "[2]"}, [&] { cluster.start(other); }));
  EXPECT_TRUE(fails(ErrorCode::kUnimplemented, {"no Server"},
                    [&] { Session(graph, {.target = "grpc://nobody:1"}); }));
  for (const char* address : {"h", "h:", ":1", "h:65536", "h:1x", "unix:/tmp/s:1", "dns:///h:1"}) {
    EXPECT_TRUE(
        refuses({"host:port"}, [&] { Task(cluster.network, {{"j", {address}}}, "j", 0, {}); }));
  }
  EXPECT_TRUE(refuses({"no task"}, [&] { Task(cluster.network, cluster.spec, "ps", 1, {}); }));
  EXPECT_TRUE(refuses({"all three"}, [&] {
    Task(cluster.network, cluster.spec, "ps", 0, {.tls_key = "key.pem"});
  }));
}

// v ← a + b, and then v.
compiler::RemoteProgram sum_program(const Shape& shape, std::string_view type = "AddV2") {
  compiler::RemoteProgram program;
  const int v = program.add(
      {&ops::find_op("VarHandleOp"), "v", {{"dtype", DType::kFloat32}, {"shape", shape}}});
  const int a = program.add_argument(DType::kFloat32);
  const int b = program.add_argument(DType::kFloat32);
  const int sum = program.add({&ops::find_op(type), "sum", {}, {a, b}});
  program.results = {program.add({&ops::find_op("Assign"), "set", {}, {v, sum}})};
  return program;
}

std::string sum_request(const compiler::RemoteProgram& program, const Tensor& a, const Tensor& b,
                        std::uint64_t sequence = 1) {
  return encode(Request{"t", 0, 1, sequence, encode(program), {a, b}});
}

TEST(Keeper, RunsOnlyArithmeticWithinItsLimitAndInOrder) {
  Keeper keeper("t", 1000);
  const auto ask = [&](const std::string& request) {
    return numbers(decode_reply(keeper.answer(request)).results);
  };
  const Tensor one = Tensor::scalar(1.0F);
  for (const char* type : {"PyFunc", "ReadFile", "WriteFile", "MatMul", "Fill", "RandomUniform"}) {
    EXPECT_TRUE(fails(ErrorCode::kPermissionDenied, {type},
                      [&] { ask(sum_request(sum_program({}, type), one, one)); }));
  }
  EXPECT_TRUE(fails(ErrorCode::kResourceExhausted, {"limit of 1000"}, [&] {
    ask(sum_request(sum_program({}), noise<float>({20, 1}, 1), noise<float>({20}, 1)));
  }));
  const Tensor two = Tensor::scalar(2.0F);
  EXPECT_EQ(ask(sum_request(sum_program({}), one, one, 5)), Numbers{2});
  EXPECT_EQ(ask(sum_request(sum_program({}), two, two, 5)), Numbers{2});
  EXPECT_TRUE(fails(ErrorCode::kCancelled, {"given"},
                    [&] { ask(sum_request(sum_program({}), two, two, 4)); }));
  EXPECT_TRUE(refuses({"belongs to t"}, [&] { ask(encode(Request{.task = "other"})); }));
}

TEST(Keeper, AnswersEveryCutOrAlteredRequest) {
  const std::string sound = sum_request(sum_program({2}), floats({1, 2}), floats({3, 4}));
  for (std::size_t at = 0; at < sound.size(); ++at) {
    EXPECT_TRUE(refuses({}, [&] { decode_reply(Keeper("t").answer(sound.substr(0, at))); })) << at;
    for (const int byte : {0, 1, 2, 3, 7, 0x7f, 0xff}) {
      std::string altered = sound;
      altered[at] = static_cast<char>(byte);
      try {
        decode_reply(Keeper("t", 1000).answer(altered));
      } catch (const Error& error) {
        EXPECT_NE(error.code(), ErrorCode::kInternal) << error.what();
      }
    }
  }
}

}  // namespace
}  // namespace shardloop::dist
