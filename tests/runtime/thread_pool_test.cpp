#include "core/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "core/cpu.h"

namespace shardloop {
namespace {

using namespace std::chrono_literals;

// The counters are plain, so that ThreadSanitizer checks the ordering that `run` promises.
bool runs_each_task_once(ThreadPool& pool, std::int64_t count) {
  std::vector<int> runs(count);
  pool.run(count, [&](std::int64_t task, int) { ++runs[task]; });
  return std::ranges::count(runs, 1) == count;
}

// Runs a task on each thread. None returns before all have begun, so no thread can take two.
bool meet_on_every_thread(ThreadPool& pool, ThreadPool::Task then) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  std::atomic<int> arrived = 0;
  std::atomic<bool> met = true;
  pool.run(pool.size(), [&](std::int64_t task, int worker) {
    ++arrived;
    while (arrived < pool.size() && met) {
      if (std::chrono::steady_clock::now() > deadline) met = false;
      std::this_thread::yield();
    }
    then(task, worker);
  });
  return met;
}

TEST(ThreadPoolTest, RunsEveryTaskOnce) {
  for (const int size : {1, 2, 3, 8}) {
    ThreadPool pool(size);
    EXPECT_EQ(pool.size(), size);
    for (const std::int64_t count : {0, 1, 2, 3, 7, 8, 9, 10'000}) {
      EXPECT_TRUE(runs_each_task_once(pool, count)) << size << " threads, " << count << " tasks";
    }
  }
}

TEST(ThreadPoolTest, KeepsJobsApartWhenTheyComeQuickly) {
  ThreadPool pool(4);
  for (int job = 0; job < 20'000; ++job) ASSERT_TRUE(runs_each_task_once(pool, 2 + job % 7));
}

TEST(ThreadPoolTest, GivesEachThreadItsOwnNumberAndFirstTask) {
  ThreadPool pool(4);
  std::vector<std::thread::id> threads(pool.size());
  ASSERT_TRUE(meet_on_every_thread(pool, [&](std::int64_t task, int worker) {
    EXPECT_EQ(task, worker);
    threads.at(worker) = std::this_thread::get_id();
  }));
  EXPECT_EQ(threads[0], std::this_thread::get_id());
  std::ranges::sort(threads);
  EXPECT_EQ(std::ranges::adjacent_find(threads), threads.end());
}

TEST(ThreadPoolTest, RethrowsTheLowestTasksException) {
  for (const int size : {1, 4}) {
    ThreadPool pool(size);
    for (int lowest = 0; lowest < 64; ++lowest) {
      try {
        pool.run(64, [&](std::int64_t task, int) {
          // So that the lowest is seldom the first.
          if (task == lowest) std::this_thread::sleep_for(200us);
          if (task >= lowest) throw std::runtime_error(std::to_string(task));
        });
        ADD_FAILURE() << "nothing was thrown";
      } catch (const std::runtime_error& error) {
        EXPECT_EQ(error.what(), std::to_string(lowest));
      }
      EXPECT_TRUE(runs_each_task_once(pool, 16));
    }
  }
}

TEST(ThreadPoolTest, ServesConcurrentCallers) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int job = 0; job < 2000; ++job) ASSERT_TRUE(runs_each_task_once(pool, job % 40));
    });
  }
}

TEST(ThreadPoolTest, RunsANestedJobOnItsCaller) {
  ThreadPool pool(3);
  EXPECT_TRUE(meet_on_every_thread(pool, [&](std::int64_t, int) {
    const std::thread::id caller = std::this_thread::get_id();
    int runs = 0;
    pool.run(10, [&](std::int64_t, int worker) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      EXPECT_EQ(worker, 0);
      ++runs;
    });
    EXPECT_EQ(runs, 10);
  }));
}

TEST(ThreadPoolTest, WakesWorkersThatSleepOrAreAboutTo) {
  ThreadPool pool(3);
  const auto nothing = [](std::int64_t, int) {};
  for (auto pause = 0us; pause < 600us; pause += 3us) {
    std::this_thread::sleep_for(pause);
    ASSERT_TRUE(meet_on_every_thread(pool, nothing));
  }
  std::this_thread::sleep_for(50ms);
  EXPECT_TRUE(meet_on_every_thread(pool, nothing));
}

TEST(ThreadPoolTest, StopsWorkersThatAreStartingSpinningOrAsleep) {
  for (int trial = 0; trial < 200; ++trial) {
    ThreadPool pool(3);
    EXPECT_TRUE(runs_each_task_once(pool, trial % 3));
    std::this_thread::sleep_for(trial % 20 * 25us);
  }
}

TEST(ThreadPoolTest, SharesOnePoolSizedForTheProcess) {
  EXPECT_EQ(ThreadPool::shared(), ThreadPool::shared());
  EXPECT_EQ(ThreadPool::shared()->size(), available_cpus());
}

}  // namespace
}  // namespace shardloop
