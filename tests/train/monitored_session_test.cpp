#include <future>

#include "checks.h"

namespace shardloop {
namespace {

using std::chrono::milliseconds;

// Notes each call in a log that hooks share, and lets a test act in it.
class Recorder : public Hook {
 public:
  Recorder(Texts& log, std::string name) : log_(&log), name_(std::move(name)) {}

  void begin(const Graph& /*graph*/) override { note("begin"); }
  void after_create_session(Session& /*session*/) override { note("create"); }
  RunRequest before_run(RunContext& /*context*/) override {
    note("before");
    return request;
  }
  void after_run(RunContext& /*context*/, const std::vector<Tensor>& results) override {
    seen = numbers(results);
    note("after");
  }
  void end(Session& /*session*/) override { note("end"); }

  RunRequest request;
  Numbers seen;
  /// Each is called once.
  std::map<std::string, std::function<void()>> actions;

 private:
  void note(const std::string& event) {
    log_->push_back(name_ + event);
    if (const auto action = actions.extract(event)) action.mapped()();
  }

  Texts* log_;
  std::string name_;
};

class MonitoredSessionTest : public testing::Test {
 protected:
  std::int64_t steps_after(MonitorOptions options, const Value& work) const {
    FinalOpsHook last({step});
    options.hooks.push_back(&last);
    MonitoredSession session(graph, options);
    session.run_until_stopped([&] { session.run(work); });
    return last.values()->at(0).item<std::int64_t>();
  }

  Graph graph;
  Variable step = global_step(graph);
  Value train = step.assign_add(1);
  Texts log;
  Recorder hook{log, ""};
};

TEST_F(MonitoredSessionTest, CallsHooksInOrderWithTheChiefsFirst) {
  Recorder chief(log, "chief ");
  MonitoredSession session(graph, {.hooks = {&hook}, .chief_only_hooks = {&chief}});
  session.run(train);
  EXPECT_FALSE(session.should_stop());
  session.close();
  EXPECT_EQ(log, (Texts{"chief begin", "begin", "chief create", "create", "chief before", "before",
                        "chief after", "after", "chief end", "end"}));
  EXPECT_TRUE(session.should_stop());
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {"closed"}, [&] { session.run(train); }));
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {"closed"}, [&] { session.close(); }));
}

TEST_F(MonitoredSessionTest, FreezesTheGraphAfterBeginUntilItEnds) {
  Variable late;
  hook.actions["begin"] = [&] { late = make_variable(graph, 5.0); };
  {
    MonitoredSession session(graph, {.hooks = {&hook}});
    EXPECT_EQ(numbers(session.run({late})), Numbers{5});
    EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {"finalized"}, [&] { late + 1; }));
  }
  EXPECT_EQ(log.back(), "after");
  hook.actions["create"] = [] { throw InternalError("broken"); };
  EXPECT_THROW(MonitoredSession(graph, {.hooks = {&hook}}), InternalError);
  EXPECT_NO_THROW(late + 1);
}

TEST_F(MonitoredSessionTest, MergesRequestsIntoOneRun) {
  const Value a = placeholder(graph, DType::kInt64, {}, "a");
  const Value b = placeholder(graph, DType::kInt64, {}, "b");
  const Value sum = a + b + train;
  const Tensor ten = Tensor::scalar<std::int64_t>(10);
  Recorder other(log, "other ");
  hook.request = {.fetches = {train, a}, .feeds = {{b, ten}}};
  other.request = {.fetches = {b}};
  MonitoredSession session(graph, {.hooks = {&hook, &other}});
  EXPECT_EQ(numbers(session.run(sum, {{a, Tensor::scalar<std::int64_t>(100)}})), Numbers{111});
  EXPECT_EQ(hook.seen, (Numbers{1, 100}));
  EXPECT_EQ(other.seen, Numbers{10});
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {"and user", "b:0"},
                    [&] { session.run(sum, {{b, ten}}); }));
  other.request.feeds = hook.request.feeds;
  EXPECT_TRUE(
      fails(ErrorCode::kFailedPrecondition, {"two hooks", "b:0"}, [&] { session.run(sum); }));
}

TEST_F(MonitoredSessionTest, AHookCanSetATimeOut) {
  const Results endless = while_loop(
      graph, [](const Values& v) { return v[0] > 0; }, [](const Values& v) { return sqrt(v[0]); },
      {1.0});
  hook.request.timeout = milliseconds(5);
  MonitoredSession session(graph, {.hooks = {&hook}});
  EXPECT_THROW(session.run(endless), DeadlineExceededError);
  EXPECT_EQ(log.back(), "before");
}

TEST_F(MonitoredSessionTest, StopsAtAStep) {
  const Value four = step.assign_add(4);
  const auto stop_at = [&](const StopAtStepOptions& options, const Value& work) {
    StopAtStepHook stop(options);
    return steps_after({.hooks = {&stop}}, work);
  };
  step.set_initial_value(10);
  EXPECT_EQ(stop_at({.last_step = 13}, train), 13);
  EXPECT_EQ(stop_at({.steps = 5}, train), 15);
  EXPECT_EQ(stop_at({.last_step = 2}, train), 11);
  EXPECT_EQ(stop_at({.last_step = 17}, four), 18);
  EXPECT_TRUE(refuses({"exactly one"}, [] { const StopAtStepHook stop({}); }));
  EXPECT_TRUE(
      refuses({"exactly one"}, [] { const StopAtStepHook stop({.steps = 1, .last_step = 1}); }));
}

TEST_F(MonitoredSessionTest, RefusesToRunAfterAStop) {
  StopAtStepHook stop({.steps = 1});
  FinalOpsHook last(train);
  MonitoredSession session(graph, {.hooks = {&stop, &last}});
  session.run(train);
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition,
                    {"Run called even after should_stop requested."}, [&] { session.run(train); }));
  EXPECT_FALSE(last.values());
  session.close();
  EXPECT_EQ(numbers(*last.values()), Numbers{2});
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {"Global step"},
                    [&] { const MonitoredSession other(Graph(), {.hooks = {&stop}}); }));
}

TEST_F(MonitoredSessionTest, TheEndOfInputEndsHooksButOtherErrorsDoNot) {
  hook.actions["after"] = [] { throw OutOfRangeError("no more"); };
  EXPECT_EQ(steps_after({.hooks = {&hook}}, train), 1);
  EXPECT_EQ(log.back(), "end");
  hook.actions["after"] = [] { throw DataLossError("torn"); };
  EXPECT_THROW(steps_after({.hooks = {&hook}}, train), DataLossError);
  EXPECT_EQ(log.back(), "after");
}

TEST_F(MonitoredSessionTest, RecoversWithANewSessionButKeepsItsLastStep) {
  int sessions = 0;
  const Value five = step.assign(5);
  const auto first_starts_at_five = [&](Session& session) {
    if (++sessions > 1) return;
    session.run(five);
  };
  hook.actions["after"] = [&] {
    hook.actions["create"] = [] { throw UnavailableError("not yet"); };
    throw AbortedError("lost");
  };
  StopAtStepHook stop({.steps = 2});
  const MonitorOptions options{.hooks = {&hook, &stop},
                               .scaffold = {.init_function = first_starts_at_five}};
  EXPECT_EQ(steps_after(options, train), 7);
  EXPECT_EQ(sessions, 3);
  EXPECT_EQ(Texts(log.begin(), log.begin() + 7),
            (Texts{"begin", "create", "before", "after", "create", "create", "before"}));
  EXPECT_EQ(std::ranges::count(log, "after"), 8);

  hook.actions["after"] = [] { throw AbortedError("lost"); };
  EXPECT_THROW(steps_after({.hooks = {&hook}, .recover = false}, train), AbortedError);
}

TEST_F(MonitoredSessionTest, AScaffoldsStepsComeInOrder) {
  const Value first = placeholder(graph, DType::kFloat32, {});
  const Variable global = make_variable(graph, first);
  const Variable local = make_variable(graph, global * 10, {.collections = {"local_variables"}});
  const Value bump = global.assign_add(1);
  MonitoredSession session(graph,
                           {.scaffold = {.init_feeds = {{first, Tensor::scalar(2.0F)}},
                                         .init_function = [&](Session& inner) { inner.run(bump); },
                                         .local_init_feeds = {{first, Tensor::scalar(7.0F)}}}});
  EXPECT_EQ(numbers(session.run({global, local})), (Numbers{3, 30}));
}

TEST_F(MonitoredSessionTest, NamesWhatAScaffoldLeavesUninitialised) {
  make_variable(graph, 1.0, {}, "weight");
  make_variable(graph, 1.0, {.collections = {"local_variables"}}, "tally");
  const Operation nothing = group(graph, {});
  const auto open = [&](const Scaffold& scaffold) {
    MonitoredSession(graph, {.scaffold = scaffold});
  };
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {"local_init", ": global_step, weight"},
                    [&] { open({.init_op = nothing}); }));
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {": tally"},
                    [&] { open({.local_init_op = nothing}); }));
}

TEST_F(MonitoredSessionTest, AWorkerWaitsForTheChiefAndInitialisesOnlyLocals) {
  const Variable local = make_variable(graph, 3.0, {.collections = {"local_variables"}});
  const Value seven = step.assign(7);
  const auto shared = std::make_shared<Session>(graph);
  std::promise<void> connected;
  const SessionSource connect = [&] {
    connected.set_value();
    return std::shared_ptr(shared);
  };
  auto chief = std::async(std::launch::async, [&] {
    connected.get_future().wait();
    shared->run(seven);
  });
  MonitoredSession worker(graph, {.chief_only_hooks = {&hook},
                                  .is_chief = false,
                                  .wait = {.interval = milliseconds(1)},
                                  .connect = connect});
  EXPECT_EQ(numbers(worker.run({step, local})), (Numbers{7, 3}));
  EXPECT_TRUE(log.empty());
  chief.get();
}

TEST_F(MonitoredSessionTest, AWorkersWaitEnds) {
  const auto wait = [&](const WaitOptions& options) {
    MonitoredSession(graph, {.is_chief = false, .wait = options});
  };
  EXPECT_TRUE(fails(ErrorCode::kDeadlineExceeded, {"global_step"},
                    [&] { wait({.limit = std::chrono::seconds(29)}); }));
  const std::stop_source stop;
  auto stopper = std::async(std::launch::async, [&] { stop.request_stop(); });
  EXPECT_TRUE(fails(ErrorCode::kCancelled, {}, [&] { wait({.stop = stop.get_token()}); }));
  stopper.get();
}

}  // namespace
}  // namespace shardloop
