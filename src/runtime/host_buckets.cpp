#include "runtime/host_buckets.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/errors.h"

namespace shardloop::runtime {
namespace {

// Copying this much into a bucket and out again takes about as long as another message.
constexpr std::size_t kLeastBytesAlone = std::size_t{1} << 20U;
// Below this, a second round costs more than the bytes that it saves.
constexpr std::size_t kLeastBytesSliced = std::size_t{64} << 10U;
constexpr std::size_t kBucketLine = 64;

std::size_t whole_bucket_lines(std::size_t bytes) {
  return (bytes + kBucketLine - 1) / kBucketLine * kBucketLine;
}

// `sum` may be either operand. Going by lines lets the compiler use vectors all the same.
template <class T>
void add_hosts_terms(std::byte* sum, const std::byte* a, const std::byte* b, std::size_t bytes) {
  const auto add_line = [&](std::size_t at, std::size_t size) {
    std::array<T, kBucketLine / sizeof(T)> x{};
    std::array<T, kBucketLine / sizeof(T)> y{};
    std::memcpy(x.data(), a + at, size);
    std::memcpy(y.data(), b + at, size);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] += y[i];
    std::memcpy(sum + at, x.data(), size);
  };
  std::size_t at = 0;
  for (; at + kBucketLine <= bytes; at += kBucketLine) add_line(at, kBucketLine);
  if (at < bytes) add_line(at, bytes - at);
}

// Integers wrap, as they do in kernels.
auto adder_of_terms(DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return add_hosts_terms<float>;
    case DType::kFloat64: return add_hosts_terms<double>;
    case DType::kInt32: return add_hosts_terms<std::uint32_t>;
    case DType::kInt64: return add_hosts_terms<std::uint64_t>;
    default: ensure(dtype == DType::kUInt8, "only numbers are summed");
  }
  return add_hosts_terms<std::uint8_t>;
}

}  // namespace

void HostBuckets::add(bool sums, const Tensor& own, Tensor& result) {
  const std::size_t bytes = own.size() * size_of(own.dtype());
  if (bytes == 0) return;
  const Bucket wanted{sums, sums ? own.dtype() : DType::kUInt8, bytes < kLeastBytesAlone};
  auto bucket = std::ranges::find_if(buckets_, [&](const Bucket& other) {
    return wanted.is_open && other.is_open && other.sums == sums && other.dtype == wanted.dtype;
  });
  if (bucket == buckets_.end()) bucket = buckets_.insert(bucket, wanted);
  bucket->members.push_back({{own.bytes(), bytes}, result.bytes()});
  bucket->bytes += bytes;
}

bool HostBuckets::is_sliced(const Bucket& bucket) const {
  return bucket.sums && hosts_->count() > 2 && bucket.bytes >= kLeastBytesSliced;
}

HostBuckets::Slice HostBuckets::slice(const Bucket& bucket, int host) const {
  if (!is_sliced(bucket)) return {0, bucket.bytes};
  const std::size_t each = whole_bucket_lines(bucket.bytes / hosts_->count() + 1);
  const std::size_t start = std::min(host * each, bucket.bytes);
  return {start, std::min(each, bucket.bytes - start)};
}

std::byte* HostBuckets::term(const Bucket& bucket, int host) const {
  if (!bucket.sums) return bucket.result + host * bucket.bytes;
  const Slice own = slice(bucket, hosts_->index());
  // The first is one of the first two terms, so the sum can take its place.
  const int number = host < hosts_->index() ? host : host - 1;
  return number == 0 ? bucket.result + own.start : bucket.terms + (number - 1) * own.bytes;
}

void HostBuckets::lay_out() {
  // It only grows, so a steady step allocates none.
  thread_local std::vector<std::byte> scratch;
  const auto sizes = [&](const Bucket& bucket) {
    const std::size_t packed = bucket.members.size() > 1 ? bucket.bytes : 0;
    const std::size_t others = bucket.sums ? hosts_->count() - 2 : 0;
    return std::array{packed, bucket.sums ? packed : packed * hosts_->count(),
                      others * slice(bucket, hosts_->index()).bytes};
  };
  std::size_t needed = 0;
  for (const Bucket& bucket : buckets_) {
    for (const std::size_t bytes : sizes(bucket)) needed += bytes;
  }
  if (scratch.size() < needed) scratch.resize(needed);

  std::byte* next = scratch.data();
  for (Bucket& bucket : buckets_) {
    const auto [own, result, terms] = sizes(bucket);
    if (own == 0) {
      bucket.own = bucket.members[0].own.data();
      bucket.result = bucket.members[0].result;
    } else {
      bucket.own = next;
      for (const Member& member : bucket.members) next = std::ranges::copy(member.own, next).out;
      bucket.result = next;
    }
    bucket.terms = next + result;
    next = bucket.terms + terms;
  }
}

void HostBuckets::add_up(const Bucket& bucket) const {
  const Slice own = slice(bucket, hosts_->index());
  const auto term_of = [&](int host) -> const std::byte* {
    return host == hosts_->index() ? bucket.own + own.start : term(bucket, host);
  };
  const auto add = adder_of_terms(bucket.dtype);
  std::byte* const sum = bucket.result + own.start;
  add(sum, term_of(0), term_of(1), own.bytes);
  for (int host = 2; host < hosts_->count(); ++host) add(sum, sum, term_of(host), own.bytes);
}

void HostBuckets::unpack(const Bucket& bucket) const {
  if (bucket.members.size() == 1) return;
  const std::byte* next = bucket.result;
  for (int host = 0; host < (bucket.sums ? 1 : hosts_->count()); ++host) {
    for (const auto& [own, result] : bucket.members) {
      std::memcpy(result + host * own.size(), next, own.size());
      next += own.size();
    }
  }
}

void HostBuckets::run(HostPoll poll) {
  if (buckets_.empty()) return;
  lay_out();
  const int index = hosts_->index();
  HostRound terms;
  HostRound slices;
  for (const Bucket& bucket : buckets_) {
    const Slice own = slice(bucket, index);
    // Each starts with its neighbour, so that they do not all send to one at once.
    for (int step = 1; step < hosts_->count(); ++step) {
      const int host = (index + step) % hosts_->count();
      const Slice theirs = slice(bucket, host);
      terms.sends.push_back({host, {bucket.own + theirs.start, theirs.bytes}});
      terms.receives.push_back({host, {term(bucket, host), own.bytes}});
      if (!is_sliced(bucket)) continue;
      slices.sends.push_back({host, {bucket.result + own.start, own.bytes}});
      slices.receives.push_back({host, {bucket.result + theirs.start, theirs.bytes}});
    }
  }
  hosts_->run(terms, poll);
  for (const Bucket& bucket : buckets_) {
    if (bucket.sums) {
      add_up(bucket);
    } else {
      std::memcpy(term(bucket, index), bucket.own, bucket.bytes);
    }
  }
  if (!slices.sends.empty()) hosts_->run(slices, poll);
  for (const Bucket& bucket : buckets_) unpack(bucket);
}

}  // namespace shardloop::runtime
