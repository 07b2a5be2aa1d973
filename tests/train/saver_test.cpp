#include "shardloop/saver.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "checks.h"
#include "core/temp_folder.h"
#include "shardloop/events.h"
#include "shardloop/file_system.h"
#include "shardloop/logging.h"
#include "train/estimator/initial_values.h"

namespace shardloop {
namespace {

// The local files, with a call before each change. Syncing only counts, since that is slow.
class InterruptedFiles final : public FileSystem {
 public:
  std::function<void()> before_change = [] {};

  std::unique_ptr<ReadableFile> open(const std::string& path) override { return own_->open(path); }
  std::optional<FileInfo> stat(const std::string& path) override { return own_->stat(path); }
  std::vector<std::string> list(const std::string& folder) override { return own_->list(folder); }
  std::unique_ptr<WritableFile> create(const std::string& path, WriteMode mode) override {
    return std::make_unique<File>(changing().create(path, mode), *this);
  }
  void make_folders(const std::string& folder) override { changing().make_folders(folder); }
  void remove(const std::string& path) override { changing().remove(path); }
  void remove_tree(const std::string& folder) override { changing().remove_tree(folder); }
  void rename(const std::string& from, const std::string& to) override {
    EXPECT_EQ(unsynced_, 0) << from << " is published before it is synced";
    changing().rename(from, to);
  }
  void sync_folder(const std::string& /*folder*/) override { changing(); }

 private:
  class File final : public WritableFile {
   public:
    File(std::unique_ptr<WritableFile> file, InterruptedFiles& system)
        : file_(std::move(file)), system_(system) {}

    void write(std::string_view bytes) override {
      file_->write(bytes.substr(0, bytes.size() / 2));
      flush();
      file_->write(bytes.substr(bytes.size() / 2));
      ++system_.unsynced_;
    }
    void flush() override {
      file_->flush();
      system_.changing();
    }
    void sync() override {
      flush();
      system_.unsynced_ = 0;
    }
    void close() override {
      system_.changing();
      file_->close();
    }

   private:
    std::unique_ptr<WritableFile> file_;
    InterruptedFiles& system_;
  };

  FileSystem& changing() {
    const int unsynced = std::exchange(unsynced_, 0);
    before_change();
    unsynced_ = unsynced;
    return *own_;
  }

  std::shared_ptr<FileSystem> own_ = local_file_system();
  int unsynced_ = 0;
};

class SaverTest : public testing::Test {
 protected:
  void SetUp() override {
    set_log_sink([this](LogLevel, std::string_view line) { (logged += line) += '\n'; });
    mount("gs://saver", folder, interrupted);
  }
  void TearDown() override {
    EventWriter::close_shared();
    unmount("gs://saver");
    set_log_sink({});
  }

  void set(float value) { session.run(set_both, {{given, Tensor::scalar(value)}}); }

  // The one number that a checkpoint has in both variables.
  double restored(const std::string& path) {
    Session fresh(graph);
    Saver(graph).restore(fresh, path);
    const Numbers found = numbers(fresh.run({a, b}));
    EXPECT_EQ(found[0], found[1]);
    return found[0];
  }

  // Saves 1, and then 2 with a fault at each change in turn. `attempt` gives whether it came.
  void try_each_fault(const std::function<bool(int, const std::function<void()>&)>& attempt) {
    for (const bool numbered : {false, true}) {
      int fault = 0;
      for (bool came = true; came; ++fault) {
        SCOPED_TRACE(fault);
        const std::string run = "gs://saver/" + std::to_string(fault) + (numbered ? "n" : "");
        Saver saver(graph, {.max_to_keep = 1, .shards = 2});
        bool saved = false;
        const auto save = [&](int step) {
          saver.save(session, run + "/m", {.step = numbered ? std::optional(step) : std::nullopt});
          saved = step == 2;
        };
        set(1);
        save(1);
        set(2);
        came = attempt(fault, [&] { save(2); });
        interrupted->before_change = [] {};
        const double found = restored(run);
        EXPECT_TRUE(found == 2 || (found == 1 && came && !saved));
        set(3);
        save(3);
        EXPECT_EQ(restored(run), 3);
      }
      EXPECT_GT(fault, 20);
    }
  }

  TempFolder temp;
  std::string folder = temp.path();
  std::shared_ptr<InterruptedFiles> interrupted = std::make_shared<InterruptedFiles>();
  std::string logged;
  Graph graph;
  Variable a = make_variable(graph, 0.0, {}, "a");
  Variable b = make_variable(graph, 0.0, {}, "b");
  Value given = placeholder(graph, DType::kFloat32, {});
  Values set_both{a.assign(given), b.assign(given)};
  Session session = started(graph);
};

TEST_F(SaverTest, TheLastGoodCheckpointSurvivesAFullDiskAtEachWrite) {
  try_each_fault([&](int fault, const std::function<void()>& save) {
    int changes = 0;
    interrupted->before_change = [&] {
      if (changes++ == fault) throw ResourceExhaustedError("the disk is full");
    };
    const testing::AssertionResult failed = fails(ErrorCode::kResourceExhausted, {"full"}, save);
    EXPECT_TRUE(changes > fault || !failed);
    return changes > fault;
  });
  EXPECT_EQ(glob(folder + "/*/*.tmp*"), Texts());
}

TEST_F(SaverTest, TheLastGoodCheckpointSurvivesAKillAtEachWrite) {
  try_each_fault([&](int fault, const std::function<void()>& save) {
    const pid_t child = fork();
    if (child == 0) {
      interrupted->before_change = [&] {
        if (fault-- == 0) raise(SIGKILL);
      };
      save();
      _exit(0);
    }
    int status = 0;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_TRUE(status == 0 || WTERMSIG(status) == SIGKILL);
    return status != 0;
  });
}

TEST_F(SaverTest, AFailedRestoreChangesNothing) {
  set(1);
  const std::string prefix = Saver(graph).save(session, "gs://saver/m");
  const std::string data = folder + "/m.data-00000-of-00001";
  temp.write(data, read_file(data).replace(7, 1, "x"));
  set(2);
  EXPECT_TRUE(fails(ErrorCode::kDataLoss, {"b ("}, [&] { Saver(graph).restore(session, prefix); }));
  EXPECT_EQ(numbers(session.run({a, b})), (Numbers{2, 2}));
  Session fresh(graph);
  EXPECT_THROW(Saver(graph).restore(fresh, prefix), DataLossError);
  EXPECT_THROW(fresh.eval(a), FailedPreconditionError);
  EXPECT_THROW(Saver(graph).save(fresh, prefix), FailedPreconditionError);
}

TEST_F(SaverTest, ASaveNeverSeesHalfOfAStep) {
  const std::jthread trainer([&](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i) set(static_cast<float>(i));
  });
  for (int i = 0; i < 20; ++i) restored(Saver(graph).save(session, "gs://saver/m"));
}

TEST_F(SaverTest, TheLatestIsNotDeletedUnderAnotherSpelling) {
  Saver saver(graph, {.max_to_keep = 1});
  saver.save(session, "gs://saver/m");
  saver.save(session, "gs://saver/./m");
  EXPECT_EQ(restored("gs://saver"), 0);
}

TEST_F(SaverTest, InitialisesFromAScope) {
  set(5);
  const std::string prefix = Saver(graph).save(session, "gs://saver/m");
  const Graph other;
  const Variable own = make_variable(other, 0.0, {}, "new/a");
  const Variable head = make_variable(other, 7.0, {}, "head");
  EXPECT_THROW(init_from_checkpoint(other, prefix, {{"/", "/"}}), NotFoundError);
  init_from_checkpoint(other, "gs://saver", {{"/", "new/"}});
  EXPECT_EQ(numbers(started(other).run({own, head})), (Numbers{5, 7}));
  EXPECT_EQ(train::describe_initial_values(other),
            "Trainable variables: 1 restored from " + prefix + " (new/a); 1 constant (head)");
}

// Trains in a graph of its own until `last`, and gives the bits of all its variables.
std::vector<Tensor> train_with_dropout(const std::string& folder, std::int64_t last) {
  const Graph graph;
  graph.set_seed(3);
  const Value x = constant(graph, noise<float>({16, 8}, 1));
  const Value loss = reduce_mean(square(dense(dropout(dense(x, 12), 0.5), 2) - 1));
  Adam adam(0.01);
  const Operation step = adam.minimize(loss, {.global_step = global_step(graph)});
  StopAtStepHook stop({.last_step = last});
  FinalOpsHook values(variables(graph));
  LoggingTensorHook logging({{"loss", loss}}, {.steps = 4});
  MonitoredSession session(graph, {.hooks = {&stop, &values, &logging},
                                   .checkpoint_dir = folder,
                                   .count_steps = {.steps = 5},
                                   .save_checkpoints = {.steps = 2}});
  session.run_until_stopped([&] { session.run(step); });
  return values.values().value();
}

TEST_F(SaverTest, ResumedTrainingEndsOnTheSameBits) {
  const std::vector<Tensor> straight = train_with_dropout({}, 12);
  train_with_dropout(folder, 5);
  EXPECT_TRUE(std::ranges::equal(train_with_dropout(folder, 12), straight, identical));

  Texts kept;
  for (const int step : {5, 7, 9, 11, 12})
    kept.push_back(folder + "/model.ckpt-" + std::to_string(step));
  EXPECT_EQ(read_checkpoint_state(folder).value().all, kept);
  EXPECT_EQ(glob(folder + "/*.index").size(), kept.size());
  EXPECT_EQ(read_scalars(folder).at(0).step, 11);
  for (const char* line : {"Restoring parameters from", "global_step/sec: ", "\nloss = "}) {
    EXPECT_NE(logged.find(line), std::string::npos) << line;
  }
}

TEST_F(SaverTest, HooksWriteSummariesAndStopAtNan) {
  const Value step = global_step(graph).assign_add(1);
  graph.add_to_collection("summaries", constant(graph, Tensor::scalar(scalar_summary("x", 2))));
  int runs = 0;
  FeedFnHook feed([&] { return Feeds{{given, Tensor::scalar(++runs < 8 ? 0.0F : NAN)}}; });
  NanTensorHook nan(identity(given));
  MonitoredSession monitored(
      graph, {.hooks = {&feed, &nan}, .summary_dir = folder, .save_summaries = {.steps = 3}});
  EXPECT_THROW(monitored.run_until_stopped([&] { monitored.run(step); }), NanLossError);
  EventWriter::shared(folder)->flush();
  Dims steps;
  for (const ScalarEvent& event : read_scalars(folder)) steps.push_back(event.step);
  EXPECT_EQ(steps, (Dims{1, 4, 7}));
}

}  // namespace
}  // namespace shardloop
