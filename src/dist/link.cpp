#include "dist/link.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <utility>

#include "core/errors.h"

namespace shardloop::dist {
namespace {

using compiler::RemoteProgram;

/// What a session's rounds share.
struct Acquaintance {
  explicit Acquaintance(std::shared_ptr<Peers> given)
      : peers(std::move(given)), lives(peers->all().size()) {}

  std::shared_ptr<Peers> peers;
  std::vector<std::atomic<std::uint64_t>> lives;
};

class EncodedRound final : public compiler::RemoteRound {
 public:
  EncodedRound(std::shared_ptr<Acquaintance> known, const std::vector<RemoteProgram>& programs)
      : known_(std::move(known)) {
    for (const RemoteProgram& program : programs) {
      parts_.push_back({program.task, encode(program), program.argument_count(),
                        program.results.size(), whole_bytes_read(program)});
    }
  }

  std::vector<Tensor> run(const std::vector<Tensor>& arguments,
                          FunctionRef<void()> poll) const override {
    std::vector<Peers::Question> questions;
    questions.reserve(parts_.size());
    auto next = arguments.begin();
    for (const Part& part : parts_) {
      Request request{.life = known_->lives[part.peer],
                      .program = part.program,
                      .arguments = {next, next + part.argument_count}};
      questions.push_back({part.peer, std::move(request), part.reply_bytes});
      next += part.argument_count;
    }
    std::vector<Reply> replies = known_->peers->ask(std::move(questions), poll);
    std::vector<Tensor> results;
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      std::uint64_t unknown = 0;
      known_->lives[part.peer].compare_exchange_strong(unknown, replies[i].life);
      if (replies[i].results.size() != part.result_count) {
        fail(ErrorCode::kDataLoss, "{} gave {} tensors instead of {}",
             known_->peers->all()[part.peer].name(), replies[i].results.size(), part.result_count);
      }
      std::ranges::move(replies[i].results, std::back_inserter(results));
    }
    return results;
  }

 private:
  struct Part {
    int peer = 0;
    std::string program;
    int argument_count = 0;
    std::size_t result_count = 0;
    std::int64_t reply_bytes = 0;
  };

  static std::int64_t whole_bytes_read(const RemoteProgram& program) {
    std::int64_t bytes = 0;
    for (const int position : program.results) {
      const compiler::RemoteOp& op = program.ops[position];
      if (op.def->name != "ReadVariableOp") continue;
      const Attrs& variable = program.ops[op.inputs[0]].attrs;
      bytes += std::get<Shape>(variable.at("shape")).elements() *
               static_cast<std::int64_t>(size_of(std::get<DType>(variable.at("dtype"))));
    }
    return std::min(bytes, kMaxMessageBytes);
  }

  std::shared_ptr<Acquaintance> known_;
  std::vector<Part> parts_;
};

// What follows `key` in a device's name, up to the next slash.
std::string_view device_field(std::string_view device, std::string_view key) {
  const std::size_t start = device.find(key);
  if (start == std::string_view::npos) return {};
  device.remove_prefix(start + key.size());
  return device.substr(0, device.find('/'));
}

class SessionLink final : public runtime::ClusterLink {
 public:
  SessionLink(std::shared_ptr<Peers> peers, int self, std::shared_ptr<runtime::NamedCells> cells)
      : known_(std::make_shared<Acquaintance>(std::move(peers))),
        self_(self),
        cells_(std::move(cells)) {}

  std::shared_ptr<runtime::NamedCells> own_cells() const override { return cells_; }

  // What the device leaves open is this task's own, if that fits, and else the first that does.
  int task_of(const graph::Node& handle) const override {
    if (graph::shared_cell(handle) != nullptr) return kHere;
    const graph::Node* placed = &handle;
    while (placed->beside != nullptr) placed = placed->beside;
    const std::string_view job = device_field(placed->device, "job:");
    const std::string_view index = device_field(placed->device, "task:");
    const auto fits = [&](const Peer& peer) {
      return (job.empty() || job == peer.job) &&
             (index.empty() || index == std::to_string(peer.index));
    };
    const std::vector<Peer>& all = known_->peers->all();
    if (fits(all[self_])) return kHere;
    const auto found = std::ranges::find_if(all, fits);
    if (found != all.end()) return static_cast<int>(found - all.begin());
    invalid("variable {} is placed on {}, but the cluster has no such task", placed->describe(),
            placed->device);
  }

  std::shared_ptr<const compiler::RemoteRound> prepare(
      const std::vector<RemoteProgram>& programs) const override {
    return std::make_shared<const EncodedRound>(known_, programs);
  }

 private:
  std::shared_ptr<Acquaintance> known_;
  int self_;
  std::shared_ptr<runtime::NamedCells> cells_;
};

}  // namespace

std::shared_ptr<runtime::ClusterLink> make_link(std::shared_ptr<Peers> peers, int self,
                                                std::shared_ptr<runtime::NamedCells> own_cells) {
  return std::make_shared<SessionLink>(std::move(peers), self, std::move(own_cells));
}

}  // namespace shardloop::dist
