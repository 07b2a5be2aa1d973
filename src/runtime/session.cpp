#include "shardloop/session.h"

#include <algorithm>
#include <atomic>
#include <shared_mutex>

#include "backend/pjrt/executable.h"
#include "compiler/lower.h"
#include "compiler/pipeline.h"
#include "core/key.h"
#include "core/recorder.h"
#include "graph/stand_ins.h"
#include "ir/print.h"
#include "runtime/limits.h"
#include "runtime/session_access.h"
#include "runtime/workspace.h"
#include "shardloop/hosts.h"

namespace shardloop {

using graph::Access;
using runtime::Compiled;

namespace {

SessionOptions checked(const SessionOptions& options) {
  if (options.cores < 1 || options.cores > runtime::kMaxCores) {
    invalid("a session has 1 to {} cores, not {}", runtime::kMaxCores, options.cores);
  }
  if (options.threads < 0 || options.threads > runtime::kMaxThreads) {
    invalid("a session has 0 to {} threads, not {}", runtime::kMaxThreads, options.threads);
  }
  if (options.cached_programs < 1) {
    invalid("a session caches at least one program, not {}", options.cached_programs);
  }
  if (options.queue_bytes < 0) invalid("a queue cannot hold {} bytes", options.queue_bytes);
  return options;
}

}  // namespace

class Session::State {
 public:
  State(const Graph& graph, const SessionOptions& options)
      : graph_(graph),
        data_(Access::data(graph)),
        optimize_(options.optimize),
        target_(pjrt::Target::of(options.backend, options.dump_stablehlo)),
        workspace_(std::make_shared<runtime::Workspace>(graph, checked(options))),
        programs_(options.cached_programs) {
    if (target_ == nullptr || host_count() == 1) return;
    fail(ErrorCode::kUnimplemented, "only the native back end, 'cpu', runs on several hosts");
  }
  ~State() { workspace_->close(); }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  std::vector<Tensor> run(const Fetches& fetches, const Feeds& feeds, const RunOptions& options) {
    std::shared_ptr<const Compiled> compiled;
    try {
      const auto span = recorder::Span::of(
          [&] { return ProfileRow{ProfileKind::kDispatch, "run", describe(fetches)}; });
      const runtime::Patience patience(workspace_->monitor(), options);
      patience.check();
      compiled = program_for(fetches, feeds);
      return spread(execute(*compiled, feeds, patience), fetches);
    } catch (...) {
      if (compiled != nullptr ? compiled->queue_use != 0 : would_use_queues(fetches, feeds)) {
        workspace_->queues().close(std::current_exception());
      }
      throw;
    }
  }

  Explanation explain(const Fetches& fetches, const Feeds& feeds, std::string_view pass) {
    ir::Program program = workspace_->lower(request_for(fetches, feeds)).program;
    const compiler::Memory memory = compiler::run_passes(
        program, {cpu::evaluate, optimize_, pass.empty() ? passes().back() : pass});
    Explanation explanation{
        .text = ir::print(program, [&](ir::ValueId value) { return memory.describe(value); }),
        .arena_bytes = memory.size(compiler::Space::kArena) + memory.size(compiler::Space::kLocal)};
    for_each_instr(program.main, [&](const ir::Instr& instr) {
      if (instr.blocks.empty() && !is_view(program, instr)) ++explanation.kernels;
    });
    return explanation;
  }

  std::int64_t compilations() const { return compilations_.load(); }
  const std::shared_ptr<runtime::Workspace>& workspace() const { return workspace_; }

 private:
  graph::Node& own(graph::Node& node) const {
    if (node.graph != &data_) invalid("{} is not in this session's graph", node.describe());
    return node;
  }

  graph::Edge own(const Value& value) const {
    const graph::Edge edge = Access::edge(value);
    own(*edge.node);
    return edge;
  }

  std::string describe(const Fetches& fetches) const {
    if (fetches.list.empty()) return "";
    const Fetch& first = fetches.list[0];
    const std::string name =
        own(Access::node(first.value ? first.value.op() : first.op)).describe();
    const std::size_t others = fetches.list.size() - 1;
    return others == 0 ? name : fmt::format("{} and {} more", name, others);
  }

  compiler::Request request_for(const Fetches& fetches, const Feeds& feeds) const {
    compiler::Request request;
    for (const Fetch& fetch : fetches.list) {
      if (fetch.value) {
        request.fetches.push_back(graph::fetched_edge(own(fetch.value)));
      } else {
        request.targets.push_back(&own(Access::node(fetch.op)));
      }
    }
    for (const Feed& feed : feeds) {
      request.feeds.push_back({own(feed.value), feed.tensor.dtype(), feed.tensor.shape()});
    }
    return request;
  }

  // For a run that failed before it had a program.
  bool would_use_queues(const Fetches& fetches, const Feeds& feeds) const {
    const auto is_own = [&](const Operation& op) { return op && op.graph() == graph_; };
    compiler::Request request;
    for (const Fetch& fetch : fetches.list) {
      if (is_own(fetch.value.op())) request.fetches.push_back(Access::edge(fetch.value));
      if (is_own(fetch.op)) request.targets.push_back(&Access::node(fetch.op));
    }
    for (const Feed& feed : feeds) {
      if (is_own(feed.value.op())) request.feeds.push_back({Access::edge(feed.value)});
    }
    const std::shared_lock lock(data_.mutex);
    return compiler::queue_use(request) != 0;
  }

  Key key_for(const Fetches& fetches, const Feeds& feeds) const {
    Key key;
    key.add(recorder::current()).add(fetches.list.size());
    for (const Fetch& fetch : fetches.list) {
      const graph::Node& node = own(Access::node(fetch.value ? fetch.value.op() : fetch.op));
      key.add(node.id).add(fetch.value ? fetch.value.index() : -1);
    }
    for (const Feed& feed : feeds) {
      const graph::Edge edge = own(feed.value);
      if (!feed.tensor.has_value())
        invalid("{}: the tensor fed has no value", edge.node->describe());
      key.add(edge.node->id).add(edge.index).add(feed.tensor.dtype()).add(feed.tensor.shape());
    }
    return key;
  }

  std::shared_ptr<const Compiled> cached(const Key& key) {
    std::shared_ptr<const Compiled> compiled = programs_.find(key.bytes());
    if (compiled != nullptr && !workspace_->is_current(*compiled)) return {};
    return compiled;
  }

  std::shared_ptr<const Compiled> program_for(const Fetches& fetches, const Feeds& feeds) {
    const Key key = key_for(fetches, feeds);
    if (auto found = cached(key)) return found;
    // Threads that start the same step together wait for one compilation.
    const std::lock_guard lock(compiling_);
    if (auto found = cached(key)) return found;

    std::shared_ptr<const Compiled> compiled =
        workspace_->compile(request_for(fetches, feeds), target_.get());
    ++compilations_;
    programs_.put(key.bytes(), compiled);
    return compiled;
  }

  std::vector<Tensor> execute(const Compiled& compiled, const Feeds& feeds,
                              const runtime::Patience& patience) {
    std::vector<std::byte*> parameters;
    parameters.reserve(feeds.size() + compiled.cells.size());
    for (const Feed& feed : feeds)
      parameters.push_back(const_cast<std::byte*>(feed.tensor.bytes()));
    return workspace_->execute(compiled, std::move(parameters), patience);
  }

  // Leaves an empty place for each op that was fetched.
  static std::vector<Tensor> spread(std::vector<Tensor> values, const Fetches& fetches) {
    if (values.size() == fetches.list.size()) return values;
    std::vector<Tensor> results(fetches.list.size());
    auto next = values.begin();
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (fetches.list[i].value) results[i] = std::move(*next++);
    }
    return results;
  }

  Graph graph_;
  graph::GraphData& data_;
  bool optimize_;
  /// Null on the native back end.
  std::unique_ptr<const pjrt::Target> target_;
  std::shared_ptr<runtime::Workspace> workspace_;
  std::mutex compiling_;
  runtime::LruCache<Compiled> programs_;
  std::atomic<std::int64_t> compilations_{0};
};

Fetch::Fetch(const Variable& variable)
    : value(Access::value({Access::data(variable).snapshot, 0})) {}

Session::Session(const Graph& graph, const SessionOptions& options)
    : state_(std::make_unique<State>(graph, options)) {}
Session::~Session() = default;
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;

Session::State& Session::state() const {
  if (state_ == nullptr) invalid("this Session was moved from");
  return *state_;
}

std::vector<Tensor> Session::run(const Fetches& fetches, const Feeds& feeds,
                                 const RunOptions& options) {
  return state().run(fetches, feeds, options);
}

Tensor Session::eval(const Fetch& fetch, const Feeds& feeds, const RunOptions& options) {
  return std::move(run({fetch}, feeds, options)[0]);
}

std::vector<std::string_view> Session::passes() { return compiler::pass_names(); }

Explanation Session::explain(const Fetches& fetches, const Feeds& feeds, std::string_view pass) {
  return state().explain(fetches, feeds, pass);
}

std::int64_t Session::compilations() const { return state().compilations(); }
void Session::reset_queues() { state().workspace()->queues().reset(); }
void Session::close() { state().workspace()->close(); }

const std::shared_ptr<runtime::Workspace>& runtime::SessionAccess::workspace(
    const Session& session) {
  return session.state().workspace();
}

}  // namespace shardloop
