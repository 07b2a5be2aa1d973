#include "runtime/joint_run.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "compiler/host_passes.h"
#include "core/log.h"
#include "core/tensors.h"
#include "io/coding.h"
#include "runtime/host_tensors.h"

namespace shardloop::runtime {
namespace {

constexpr std::string_view kStartingJointRun = "starting a run on replicas";

Hosts& hosts_of_joint_run() {
  Hosts* hosts = Hosts::current();
  if (hosts != nullptr) return *hosts;
  fail(ErrorCode::kFailedPrecondition, "this run needs the other hosts, but here one is by itself");
}

// Zero for a variable that has stayed as the hosts last agreed on it, which a steady step finds.
std::uint32_t checksum_of_cell(const Cell& cell, const Patience& patience) {
  if (cell.same_on_hosts || !cell.initialized) return 0;
  const std::vector<CellUse> uses{{&cell, false}};
  VariableStore::Claim claim(uses);
  claim.acquire(patience);
  return std::max(checksum(cell.value), 1U);
}

void take_first_hosts_cell(Hosts& hosts, Cell& cell, const Patience& patience) {
  const std::vector<CellUse> uses{{&cell, true}};
  VariableStore::Claim claim(uses);
  claim.acquire(patience);
  const Tensor value = first_hosts_tensor(hosts, cell.value, [&] { patience.check(); });
  copy_elements(value.dtype(), cell.value.bytes(), value.bytes(), value.size());
}

}  // namespace

std::shared_ptr<const JointRun> JointRun::plan(compiler::Lowered& lowered,
                                               const compiler::Request& request,
                                               VariableStore& store) {
  if (request.hosts == 1) return nullptr;
  ir::Program& program = lowered.program;
  const compiler::HostPlace place{host_index(), request.hosts, request.cores};
  std::shared_ptr<JointRun> joint;
  if (compiler::spans_hosts(program)) {
    joint = std::make_shared<JointRun>();
    joint->fingerprint_ = compiler::fingerprint(program);
    for (int i = 0; request.feeds_agree && i < program.feed_count(); ++i) {
      joint->feeds_.push_back(program.type(program.main.params[i]));
    }
    for (const graph::Node* state : lowered.state) {
      Cell* cell = joint->cells_.emplace_back(&store.cell(*state));
      if (!lowered.written_by_host.contains(state)) joint->kept_alike_.push_back(cell);
    }
    compiler::split_hosts(program, place);
    compiler::merge_exchanges(program);
  }
  compiler::keep_own_infeeds(program, place);
  return joint;
}

std::vector<Tensor> JointRun::agree(std::vector<std::byte*>& feeds,
                                    const Patience& patience) const {
  Hosts& hosts = hosts_of_joint_run();
  const auto poll = [&] { patience.check(); };
  const auto fed = [&](std::size_t i) {
    return Tensor::wrap(feeds_[i].dtype, feeds_[i].shape, {std::shared_ptr<void>(), feeds[i]});
  };
  std::vector<std::uint32_t> checksums;
  checksums.reserve(feeds_.size() + cells_.size());
  for (std::size_t i = 0; i < feeds_.size(); ++i) checksums.push_back(checksum(fed(i)));
  for (const Cell* cell : cells_) checksums.push_back(checksum_of_cell(*cell, patience));
  const std::uint32_t all =
      io::crc32c(io::as_text(checksums.data(), checksums.size() * sizeof(checksums[0])));
  std::vector<Tensor> replaced;
  if (disagreements(hosts, {kStartingJointRun, fingerprint_}, {all}, poll).empty()) return replaced;

  for (const std::size_t i : disagreements(hosts, {kStartingJointRun}, checksums, poll)) {
    if (i < feeds_.size()) {
      feeds[i] = replaced.emplace_back(first_hosts_tensor(hosts, fed(i), poll)).bytes();
    } else {
      take_first_hosts_cell(hosts, *cells_[i - feeds_.size()], patience);
    }
  }
  static std::atomic<bool> warned{false};
  if (!replaced.empty() && !warned.exchange(true)) {
    log_warning(
        "The hosts fed different values to one run, so the first host's are sent to all. Seeding "
        "what draws them would save that.");
  }
  return replaced;
}

std::vector<Tensor> JointRun::execute(std::vector<std::byte*> feeds, const Patience& patience,
                                      Run run) const {
  Hosts& hosts = hosts_of_joint_run();
  const auto poll = [&] { patience.check(); };
  std::vector<Tensor> results;
  const auto work = [&] {
    const std::vector<Tensor> replaced = agree(feeds, patience);
    results = run(std::move(feeds));
  };
  hosts.sharing_failure(work, poll);
  hosts.meet({"ending a run on replicas"}, {}, poll);
  for (Cell* cell : kept_alike_) cell->same_on_hosts = true;
  return results;
}

}  // namespace shardloop::runtime
