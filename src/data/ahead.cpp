#include "data/ahead.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <list>
#include <set>
#include <stop_token>
#include <system_error>
#include <thread>
#include <utility>

#include "core/cpu.h"
#include "runtime/workspace.h"

namespace shardloop::data {
namespace {

using Lock = std::unique_lock<std::mutex>;

// A thread that has not ended this long after it was told to is in the user's code or a read that
// blocks, and is left to finish by itself.
constexpr std::chrono::milliseconds kGrace{500};

// What a buffer whose size the user did not choose may hold.
constexpr std::int64_t kBufferBytes = std::int64_t{64} << 20;

std::int64_t bytes_in(const Item& item) {
  std::int64_t bytes = 0;
  for (const Tensor& tensor : item) {
    bytes += tensor.size() * static_cast<std::int64_t>(size_of(tensor.dtype()));
    if (tensor.dtype() != DType::kString) continue;
    for (const std::string& text : tensor.data<std::string>()) bytes += std::ssize(text);
  }
  return bytes;
}

// Waking a thread takes microseconds, so the limit is some fifteen for each piece of work. One
// slow spell may be a compilation, or another process's turn.
constexpr int kSpellLength = 64;
constexpr std::chrono::milliseconds kSpellLimit{1};
constexpr int kSlowSpells = 3;

// What a reader shares with its threads, which may outlive it.
class Crew {
 public:
  Crew(std::unique_ptr<Supply> supply, const Plan& plan, std::shared_ptr<Context> context)
      : context_(std::move(context)),
        supply_(std::move(supply)),
        plan_(plan),
        capacity_(plan.capacity == kAutotune ? plan.threads : plan.capacity) {}

  void enlist() {
    const Lock lock(mutex_);
    ++running_;
    ++serving_;
  }

  // The last thread ends the input too, so that a generator lives and dies on one thread.
  void dismiss() {
    Lock lock(mutex_);
    std::unique_ptr<Supply> supply = --serving_ == 0 ? std::move(supply_) : nullptr;
    lock.unlock();
    supply = nullptr;
    lock.lock();
    --running_;
    filled_.notify_all();
  }

  void serve(std::int64_t thread) {
    const RunOptions options{.stop = stop_.get_token()};
    const auto& workspace = context_->workspace;
    const Patience patience(workspace != nullptr ? workspace->monitor() : monitor_, options);
    while (make_one(thread, patience)) {
    }
    dismiss();
  }

  bool ready() {
    const Lock lock(mutex_);
    if (first_done() != slots_.end() || running_ == 0) return true;
    ask();
    return false;
  }

  bool next(Item& item, const Patience& patience) {
    patience.check();
    Lock lock(mutex_);
    auto slot = first_done();
    for (; slot == slots_.end(); slot = first_done()) {
      if (running_ == 0) fail(ErrorCode::kCancelled, "the iterator's threads were stopped");
      ask();
      filled_.wait_for(lock, kPollInterval);
      patience.check();
    }
    wanted_ = false;
    const bool ends = slot->task.ends;
    const std::exception_ptr error = std::move(slot->error);
    item = std::move(slot->task.item);
    slots_.erase(slot);
    // In a large buffer the threads rest until half of it is free, and so are woken seldom.
    const std::int64_t size = std::ssize(slots_);
    const bool wakes = resting_ > 0 && (size < plan_.threads * 2 || size <= capacity_ / 2);
    lock.unlock();
    if (wakes && plan_.capacity != 0) emptied_.notify_all();
    if (error) std::rethrow_exception(error);
    return !ends;
  }

  void request_stop() {
    stop_.request_stop();
    const Lock lock(mutex_);
    emptied_.notify_all();
  }

  bool await_end(Pace::Clock::time_point deadline) {
    Lock lock(mutex_);
    return filled_.wait_until(lock, deadline, [&] { return running_ == 0; });
  }

 private:
  struct Slot {
    Task task;
    std::exception_ptr error;
    bool done = false;
  };

  void ask() {
    if (!std::exchange(wanted_, true) && plan_.capacity == 0) emptied_.notify_all();
  }

  // Even out of order, the end comes after all that was begun before it.
  std::list<Slot>::iterator first_done() {
    for (auto slot = slots_.begin(); slot != slots_.end(); ++slot) {
      if (slot->done) return !slot->task.ends || slot == slots_.begin() ? slot : slots_.end();
      if (plan_.ordered) break;
    }
    return slots_.end();
  }

  // Waits for room and for the turn to take, and gives the place of the next element.
  Slot* begin_one(const Patience& patience) {
    Lock lock(mutex_);
    const auto has_room = [&] {
      return std::ssize(slots_) < capacity_ || (wanted_ && slots_.empty());
    };
    while (!ended_ && !patience.is_over()) {
      if (!taking_ && has_room()) {
        taking_ = true;
        return &slots_.emplace_back();
      }
      ++resting_;
      emptied_.wait(lock);
      --resting_;
    }
    emptied_.notify_all();
    return nullptr;
  }

  void end_turn(bool ended) {
    const Lock lock(mutex_);
    taking_ = false;
    ended_ = ended_ || ended;
    if (resting_ > 0) emptied_.notify_one();
  }

  bool make_one(std::int64_t thread, const Patience& patience) {
    Slot* slot = begin_one(patience);
    if (slot == nullptr) return false;
    const auto attempt = [&](const auto& step) {
      try {
        step();
      } catch (...) {
        slot->error = std::current_exception();
      }
    };
    Task& task = slot->task;
    attempt([&] { task.ends = !supply_->take(task, patience); });
    end_turn(task.ends);
    if (!task.ends && !slot->error) attempt([&] { supply_->work(task, thread, patience); });
    task.inputs.clear();
    const std::int64_t bytes =
        plan_.capacity == kAutotune && !slot->error && !task.ends ? bytes_in(task.item) : 0;
    Lock lock(mutex_);
    if (bytes > 0) {
      constexpr std::int64_t kMostForAThread = 16;
      capacity_ =
          std::clamp(kBufferBytes / bytes, plan_.threads + 1, kMostForAThread * plan_.threads);
    }
    slot->done = true;
    ended_ = ended_ || task.ends;
    const bool wakes = wanted_;
    lock.unlock();
    if (wakes) filled_.notify_all();
    return true;
  }

  std::shared_ptr<Context> context_;
  runtime::Monitor monitor_;
  std::unique_ptr<Supply> supply_;
  Plan plan_;
  std::stop_source stop_;

  std::mutex mutex_;
  std::condition_variable filled_;
  std::condition_variable emptied_;
  /// Until it is done, a slot's task and error belong to the thread that began it.
  std::list<Slot> slots_;
  std::int64_t capacity_;
  int running_ = 0;
  int serving_ = 0;
  int resting_ = 0;
  bool taking_ = false;
  bool wanted_ = false;
  bool ended_ = false;
};

struct Crews {
  std::mutex mutex;
  std::set<std::shared_ptr<Crew>> all;
};

// Never destroyed, since a thread that was left to finish may outlive the statics.
Crews& crews() {
  static auto* const instance = new Crews;
  return *instance;
}

class Ahead final : public Stream {
 public:
  Ahead(std::unique_ptr<Supply> supply, const Plan& plan, std::shared_ptr<Context> context)
      : crew_(std::make_shared<Crew>(std::move(supply), plan, std::move(context))),
        size_(plan.threads) {
    const Lock lock(crews().mutex);
    crews().all.insert(crew_);
  }

  ~Ahead() override {
    crew_->request_stop();
    const bool ended = crew_->await_end(Pace::Clock::now() + kGrace);
    for (std::thread& thread : threads_) ended ? thread.join() : thread.detach();
    const Lock lock(crews().mutex);
    crews().all.erase(crew_);
  }

  bool next(Item& item, const Patience& patience) override {
    return started().next(item, patience);
  }
  bool ready() override { return started().ready(); }

 private:
  // Nothing runs until it is wanted: tables and variables may not be ready before.
  Crew& started() {
    if (!threads_.empty()) return *crew_;
    threads_.reserve(size_);
    for (std::int64_t i = 0; i < size_; ++i) {
      crew_->enlist();
      try {
        threads_.emplace_back([crew = crew_, i] { crew->serve(i); });
      } catch (const std::system_error& error) {
        crew_->dismiss();
        if (i > 0) break;
        crew_->request_stop();
        fail(ErrorCode::kResourceExhausted, "cannot start an iterator's thread: {}", error.what());
      }
    }
    return *crew_;
  }

  std::shared_ptr<Crew> crew_;
  std::int64_t size_;
  std::vector<std::thread> threads_;
};

class OnReader final : public Stream {
 public:
  OnReader(std::unique_ptr<Supply> supply, const Plan& plan, std::shared_ptr<Context> context)
      : context_(std::move(context)), supply_(std::move(supply)), plan_(plan) {}

  bool next(Item& item, const Patience& patience) override {
    if (ahead_ == nullptr && !taken_ && pace_.is_slow()) {
      ahead_ = std::make_unique<Ahead>(std::move(supply_), plan_, context_);
    }
    if (ahead_ != nullptr) return ahead_->next(item, patience);
    if (!taken_ && !supply_->take(task_, patience)) return false;
    const auto start = plan_.threads > 0 ? Pace::Clock::now() : Pace::Clock::time_point();
    taken_ = false;
    try {
      supply_->work(task_, 0, patience);
    } catch (...) {
      taken_ = patience.is_over();
      throw;
    }
    if (plan_.threads > 0) pace_.note(start);
    item = std::move(task_.item);
    return !task_.ends;
  }

  bool ready() override { return ahead_ == nullptr || ahead_->ready(); }

 private:
  std::shared_ptr<Context> context_;
  std::unique_ptr<Supply> supply_;
  Plan plan_;
  Task task_;
  bool taken_ = false;
  Pace pace_;
  StreamPtr ahead_;
};

class Unchanged final : public Supply {
 public:
  explicit Unchanged(StreamPtr input) : input_(std::move(input)) {}
  bool take(Task& task, const Patience& patience) override {
    return pull(input_, task.item, patience);
  }

 private:
  StreamPtr input_;
};

}  // namespace

std::int64_t cpu_count() {
  static const int count = available_cpus();
  return count;
}

void Pace::note(Clock::time_point start) {
  spent_ += Clock::now() - start;
  if (++count_ < kSpellLength && spent_ < kSpellLimit) return;
  slow_spells_ = spent_ < kSpellLimit ? 0 : slow_spells_ + 1;
  spent_ = {};
  count_ = 0;
}

bool Pace::is_slow() const { return slow_spells_ >= kSlowSpells; }

StreamPtr supplied(std::unique_ptr<Supply> supply, const Plan& plan, const Scope& scope) {
  if (plan.threads == 0 || plan.if_slow) {
    return std::make_unique<OnReader>(std::move(supply), plan, scope.context);
  }
  return std::make_unique<Ahead>(std::move(supply), plan, scope.context);
}

StreamPtr read_ahead(StreamPtr input, std::int64_t capacity, const Scope& scope) {
  return std::make_unique<Ahead>(std::make_unique<Unchanged>(std::move(input)),
                                 Plan{.capacity = capacity}, scope.context);
}

void stop_all_threads() {
  Lock lock(crews().mutex);
  const std::set<std::shared_ptr<Crew>> all = crews().all;
  lock.unlock();
  for (const auto& crew : all) crew->request_stop();
  const auto deadline = Pace::Clock::now() + kGrace;
  for (const auto& crew : all) crew->await_end(deadline);
}

}  // namespace shardloop::data
