#include "dist/keeper.h"

#include <algorithm>
#include <limits>
#include <random>
#include <utility>

#include "core/errors.h"
#include "core/key.h"
#include "dist/wire.h"
#include "graph/build.h"
#include "runtime/session_access.h"
#include "runtime/workspace.h"

namespace shardloop::dist {
namespace {

using graph::Access;

// An empty axis counts as one, since work and memory may still grow with the others.
double extent_in_bytes(const graph::ValueInfo& info) {
  auto bytes = static_cast<double>(size_of(info.dtype));
  for (const std::int64_t size : info.shape.dims()) {
    bytes *= static_cast<double>(std::max<std::int64_t>(size, 1));
  }
  return bytes;
}

// The most that a node holds at once. A few bytes can ask for any amount, through broadcasting.
double bytes_handled(const graph::Node& node) {
  if (node.def->form == graph::Form::kVariable) return extent_in_bytes(node.state_info());
  if (node.def->name.starts_with("ResourceScatter")) {
    graph::ValueInfo row = node.inputs[0].node->state_info();
    if (row.shape.rank() > 0 && node.inputs[2].info().shape == Shape()) {
      row.shape = Dims(row.shape.dims().begin() + 1, row.shape.dims().end());
      return extent_in_bytes(row) * extent_in_bytes({DType::kUInt8, node.inputs[1].info().shape});
    }
  }
  if (node.outputs.empty()) return 0;
  const graph::ValueInfo& output = *node.outputs[0];
  return output.shape.is_static() ? extent_in_bytes(output)
                                  : std::numeric_limits<double>::infinity();
}

// No request may end the task.
std::string reply_of(FunctionRef<std::string()> work) {
  try {
    return work();
  } catch (const Error& error) {
    return encode(error);
  } catch (const std::bad_alloc&) {
    return encode(ResourceExhaustedError("it is out of memory"));
  } catch (const std::exception& error) {
    return encode(InternalError(error.what()));
  }
}

}  // namespace

std::uint64_t random_identity() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>(1)(device);
}

/// A program as a graph, whose building has checked every type and shape.
struct Keeper::Prepared {
  Prepared(const Request& request, std::int64_t max_bytes) {
    const compiler::RemoteProgram program = decode_program(request.program);
    if (program.argument_count() != std::ssize(request.arguments)) {
      invalid("the program takes {} tensors, not {}", program.argument_count(),
              request.arguments.size());
    }
    std::vector<Operation> added;
    std::vector<Operation> written;
    for (const compiler::RemoteOp& op : program.ops) {
      const graph::Node& node = add(op, added, request.arguments);
      if (bytes_handled(node) > static_cast<double>(max_bytes)) {
        fail(ErrorCode::kResourceExhausted,
             "{} is over the limit of {} bytes; give a large variable a partitioner", node.name,
             max_bytes);
      }
      if (!node.writes().empty()) written.push_back(added.back());
    }
    double reply_bytes = 0;
    for (const int position : program.results) {
      const Value& result = fetches.list.emplace_back(added[position].output(0)).value;
      if (result.dtype() == DType::kResource) invalid("a variable's handle cannot be sent");
      reply_bytes += extent_in_bytes(Access::edge(result).info());
    }
    if (reply_bytes > static_cast<double>(max_bytes)) refuse_reply(max_bytes);
    result_count = program.results.size();
    writes = !written.empty();
    fetches.list.insert(fetches.list.end(), written.begin(), written.end());
  }

  const graph::Node& add(const compiler::RemoteOp& op, std::vector<Operation>& added,
                         const std::vector<Tensor>& arguments) {
    graph::Edges inputs;
    inputs.reserve(op.inputs.size());
    for (const int position : op.inputs) inputs.push_back(Access::edge(added[position].output(0)));
    const bool is_argument = op.def->form == graph::Form::kPlaceholder;
    Attrs attrs = op.attrs;
    if (is_argument) attrs["shape"] = arguments[placeholders.size()].shape();
    const ControlDependencies after(
        graph, op.after < 0 ? std::vector<Operation>() : std::vector{added[op.after]});
    // A slash keeps a variable's name exact. The others must not take one that comes later.
    const bool is_variable = op.def->form == graph::Form::kVariable;
    graph::Node& node = add_node(Access::data(graph), *op.def, std::move(inputs), std::move(attrs),
                                 is_variable ? op.name + "/" : "remote/" + op.name);
    added.push_back(Access::operation(node));
    if (is_argument) placeholders.push_back(added.back().output(0));
    return node;
  }

  [[noreturn]] static void refuse_reply(std::int64_t max_bytes) {
    fail(ErrorCode::kResourceExhausted,
         "the reply would be over the limit of {} bytes; spread the variables over more tasks",
         max_bytes);
  }

  Graph graph;
  mutable Session session{graph, {.backend = "cpu"}};
  std::vector<Value> placeholders;
  Fetches fetches = std::vector<Fetch>();
  std::size_t result_count = 0;
  bool writes = false;
};

/// The last request that wrote, of those that one sender has made.
struct Keeper::Sender {
  mutable std::mutex mutex;
  mutable std::uint64_t sequence = 0;
  mutable std::string reply;
};

Keeper::Keeper(std::string task, std::int64_t max_bytes)
    : task_(std::move(task)), max_bytes_(max_bytes) {}

std::string Keeper::answer(std::string_view bytes) {
  return reply_of([&] { return answer(decode_request(bytes)); });
}

std::string Keeper::answer(const Request& request) {
  if (request.task != task_) {
    invalid("that address belongs to {}; give every task the same cluster", task_);
  }
  if (request.life != 0 && request.life != life_) {
    fail(ErrorCode::kAborted, "it has restarted, and lost its variables");
  }
  const std::shared_ptr<const Prepared> program = prepared(request);
  if (!program->writes) return run(*program, request);
  const std::shared_ptr<const Sender> from = sender(request.sender);
  const std::scoped_lock lock(from->mutex);
  if (request.sequence == 0 || request.sequence < from->sequence) {
    fail(ErrorCode::kCancelled, "the sender has given this request up");
  }
  if (request.sequence > from->sequence) {
    from->sequence = request.sequence;
    from->reply = reply_of([&] { return run(*program, request); });
  }
  return from->reply;
}

std::shared_ptr<const Keeper::Prepared> Keeper::prepared(const Request& request) {
  Key key;
  key.add_list(request.program);
  for (const Tensor& argument : request.arguments) key.add(argument.shape());
  if (auto found = programs_.find(key.bytes())) return found;
  auto made = std::make_shared<const Prepared>(request, max_bytes_);
  runtime::SessionAccess::workspace(made->session)->store().keep_in(cells_);
  programs_.put(key.bytes(), made);
  return made;
}

std::shared_ptr<const Keeper::Sender> Keeper::sender(std::uint64_t identity) {
  const std::string key = Key().add(identity).bytes();
  const std::scoped_lock lock(senders_mutex_);
  if (auto found = senders_.find(key)) return found;
  auto made = std::make_shared<const Sender>();
  senders_.put(key, made);
  return made;
}

// The run claims all of its variables at once, which makes it atomic.
std::string Keeper::run(const Prepared& program, const Request& request) const {
  Feeds feeds(request.arguments.size());
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    feeds[i] = {program.placeholders[i], request.arguments[i]};
  }
  Reply reply{life_, program.session.run(program.fetches, feeds)};
  reply.results.resize(program.result_count);
  std::string bytes = encode(reply);
  if (std::ssize(bytes) > max_bytes_) Prepared::refuse_reply(max_bytes_);
  return bytes;
}

}  // namespace shardloop::dist
