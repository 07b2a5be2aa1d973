#pragma once

// Sums and joins of numbers across hosts, in few messages.
//
// A large tensor is a bucket by itself, which is sent from where it lies and received where it is
// wanted. The small ones share a bucket for each type. For a large sum among more than two hosts,
// each adds up a slice and sends that back, so none sends more than twice the bucket's size.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/hosts.h"
#include "shardloop/tensor.h"

namespace shardloop::runtime {

class HostBuckets {
 public:
  explicit HostBuckets(Hosts& hosts) : hosts_(&hosts) {}

  /// `result` is to get the sum of the hosts' `own`, or else all of them in turn. Both must outlive
  /// this, and must not overlap.
  void add(bool sums, const Tensor& own, Tensor& result);
  /// The hosts must have met, to check that they added the same.
  void run(HostPoll poll);

 private:
  struct Member {
    std::span<const std::byte> own;
    std::byte* result = nullptr;
  };
  struct Bucket {
    bool sums = false;
    DType dtype = DType::kUInt8;
    bool is_open = false;
    std::vector<Member> members;
    std::size_t bytes = 0;
    // Set by `lay_out`.
    const std::byte* own = nullptr;
    std::byte* result = nullptr;
    std::byte* terms = nullptr;
  };
  struct Slice {
    std::size_t start = 0;
    std::size_t bytes = 0;
  };

  bool is_sliced(const Bucket& bucket) const;
  /// What `host` adds up.
  Slice slice(const Bucket& bucket, int host) const;
  /// Where another host's term of this one's slice arrives.
  std::byte* term(const Bucket& bucket, int host) const;
  void lay_out();
  void add_up(const Bucket& bucket) const;
  void unpack(const Bucket& bucket) const;

  Hosts* hosts_;
  std::vector<Bucket> buckets_;
};

}  // namespace shardloop::runtime
