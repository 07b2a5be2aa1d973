#include "shardloop/events.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <thread>

#include "checks.h"
#include "core/dtypes.h"
#include "core/temp_folder.h"
#include "io/tensor_proto.h"
#include "proto/tensor.pb.h"
#include "shardloop/file_system.h"

namespace shardloop {
namespace {

Numbers steps_in(const std::string& path) {
  Numbers steps;
  for (const ScalarEvent& event : read_scalars(path))
    steps.push_back(static_cast<double>(event.step));
  return steps;
}

TEST(Events, AreReadableAtOnceAndAfterTheFolderIsEmptied) {
  const TempFolder temporary;
  const std::string folder = temporary.path() / "rün 1";
  EventWriter writer(folder);
  writer.add_scalar("loss", 0.5, 1);
  writer.add_session_log(SessionStatus::kCheckpoint, 1, "not UTF-8: \xff");
  writer.add_summary(merge_summaries({histogram_summary("h", floats({1})),
                                      tensor_summary("t", Tensor::scalar(2.5), "scalars")}),
                     2);
  const std::vector<ScalarEvent> scalars = read_scalars(folder);
  ASSERT_EQ(scalars.size(), 2);
  EXPECT_EQ(scalars[0].tag, "loss");
  EXPECT_EQ((Numbers{scalars[0].value, scalars[1].value}), (Numbers{0.5, 2.5}));

  files().remove_tree(folder);
  writer.add_scalar("loss", 0, 3);
  writer.close();
  writer.add_scalar("loss", 0, 4);
  EXPECT_EQ(files().list(folder).size(), 2);
  EXPECT_EQ(steps_in(folder), (Numbers{3, 4}));
  EXPECT_TRUE(refuses({"not a summary"}, [&] { writer.add_summary("\xff", 0); }));
  EXPECT_TRUE(refuses({"UTF-8"}, [&] { writer.add_scalar("\xff", 0, 0); }));
}

TEST(Events, ThreadsShareOneFile) {
  const TempFolder folder;
  const auto write = [](const std::string& name) {
    for (int step = 0; step < 50; ++step) EventWriter::shared(name)->add_scalar("x", 0, step);
  };
  std::thread other(write, folder.path().native() + "/");
  write(folder.path());
  other.join();
  EventWriter::close_shared();
  EXPECT_EQ(files().list(folder.path()).size(), 1);
  EXPECT_EQ(steps_in(folder.path()).size(), 100);
}

TEST(Events, OnlyACutAtTheEndIsForgiven) {
  const TempFolder folder;
  EventWriter writer(folder.path());
  for (const int step : {1, 2}) writer.add_scalar("x", 0, step);
  const std::string path = folder.path() / files().list(folder.path())[0];
  std::string bytes = read_file(path);
  write_file(path, bytes.substr(0, bytes.size() - 1));
  EXPECT_EQ(steps_in(path), Numbers{1});
  bytes.back() ^= 1;
  write_file(path, bytes);
  EXPECT_TRUE(fails(ErrorCode::kDataLoss, {path, "record 2"}, [&] { read_scalars(path); }));
}

TEST(TensorMessages, RoundTripInEveryTypeAndEncoding) {
  std::mt19937 bits(2);
  int types = 0;
  for (int number = 0; number < 32; ++number) {
    const std::optional<DType> dtype = dtype_of_number(number);
    if (!dtype) continue;
    ++types;
    for (const Shape& shape : {Shape(), Shape{2, 0}, Shape{2, 3}}) {
      Tensor tensor(*dtype, shape);
      if (dtype == DType::kString) {
        for (std::string& text : tensor.data<std::string>()) text.assign(bits() % 200, '\xff');
      } else {
        for (std::size_t i = 0; i < tensor.size() * size_of(*dtype); ++i) {
          tensor.bytes()[i] = static_cast<std::byte>(bits() % (dtype == DType::kBool ? 2 : 256));
        }
      }
      for (const auto encoding : {io::TensorEncoding::kPacked, io::TensorEncoding::kListed}) {
        EXPECT_TRUE(identical(io::parse_tensor(io::serialize_tensor(tensor, encoding)), tensor))
            << to_string(*dtype) << to_string(shape);
      }
    }
  }
  EXPECT_EQ(types, 21);
}

TEST(TensorMessages, AreCheckedBeforeAllocating) {
  const auto refused = [](proto::DataType dtype, const Shape& shape, const std::string& content,
                          const std::string& cause) {
    proto::TensorProto message;
    message.set_dtype(dtype);
    io::to_proto(shape, *message.mutable_tensor_shape());
    message.set_tensor_content(content);
    message.add_string_val(std::string(1 << 20, 'x'));
    return refuses({cause}, [&] { io::from_proto(message); });
  };
  EXPECT_TRUE(refused(proto::DT_FLOAT, {1L << 40}, "", "limit"));
  EXPECT_TRUE(refused(proto::DT_STRING, {1 << 20}, "", "limit"));
  EXPECT_TRUE(refused(proto::DT_FLOAT, {1L << 40}, "abcd", "not 4"));
  EXPECT_TRUE(refused(proto::DT_STRING, {1L << 40}, "\x01", "string length"));
  EXPECT_TRUE(refused(proto::DT_STRING, {1}, "\x01xy", "need 1 bytes"));
  EXPECT_TRUE(refused(proto::DT_BOOL, {1}, "\x02", "neither 0 nor 1"));
  EXPECT_TRUE(refused(proto::DT_FLOAT, {kUnknown}, "", "not fully known"));
  EXPECT_TRUE(refused(proto::DT_VARIANT, {}, "", "type"));
}

}  // namespace
}  // namespace shardloop
