#include "shardloop/file_system.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <string>

#include "checks.h"
#include "core/temp_folder.h"
#include "io/coding.h"
#include "io/compression.h"
#include "io/line_reader.h"
#include "io/paths.h"

namespace shardloop {
namespace {

class Files : public testing::Test {
 protected:
  Files() { files().make_folders(root); }
  ~Files() override {
    for (const char* prefix : {"gs://b", "gs://b/inner"}) unmount(prefix);
  }

  Texts lines_of(std::string_view text, Compression compression = Compression::kNone) const {
    write_file(path, text);
    Texts lines;
    io::LineReader reader(path, compression);
    while (const auto line = reader.next()) lines.emplace_back(*line);
    return lines;
  }

  TempFolder folder;
  std::string root = folder.path() / "a földer";
  std::string path = root + "/fïle 1";
};

TEST(Paths, SplitAndJoin) {
  for (const auto& [whole, parent] :
       std::map<std::string, std::string>{{"b", ""},
                                          {"/b", "/"},
                                          {"a/b", "a"},
                                          {"gs://x/b", "gs://x"},
                                          {"file:///b", "file:///"}}) {
    EXPECT_EQ(io::folder_of(whole), parent);
    EXPECT_EQ(io::join_path(parent, io::name_of(whole)), whole);
  }
  EXPECT_EQ(io::folder_of("gs://x"), "gs://x");
  EXPECT_EQ(io::join_path("a", "gs://x/b"), "gs://x/b");
  EXPECT_EQ(io::url_root("a/b://c"), "");
}

TEST(Coding, MatchesKnownValues) {
  EXPECT_EQ(io::crc32c("123456789"), 0xe3069283U);
  EXPECT_EQ(io::crc32c("6789", io::crc32c("12345")), 0xe3069283U);
  for (const std::uint64_t value : {0UL, 127UL, 128UL, UINT64_MAX}) {
    std::string bytes;
    io::append_varint(bytes, value);
    std::string_view cut = io::as_text(bytes.data(), bytes.size() - 1);
    EXPECT_FALSE(io::take_varint(cut));
    std::string_view whole = bytes;
    EXPECT_EQ(io::take_varint(whole), value);
    EXPECT_TRUE(whole.empty());
  }
}

TEST_F(Files, ReadsWhatWasWritten) {
  const std::string large(200'000, 'x');
  const auto file = files().create(path, WriteMode::kCreate);
  for (const std::string& part : Texts{"ab", large, "cd"}) file->write(part);
  file->sync();
  file->close();
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {path, "closed"}, [&] { file->write("x"); }));
  files().create(path, WriteMode::kAppend)->write("ef");
  EXPECT_EQ(read_file(path), "ab" + large + "cdef");

  std::string end(8, '-');
  EXPECT_EQ(files().open(path)->read_at(200'001, io::writable_bytes(end)), 5);
  EXPECT_EQ(end, "xcdef---");
  EXPECT_EQ(files().stat("file://" + path)->size, 200'006);
}

TEST_F(Files, FailsWithThePathAndTheKind) {
  EXPECT_TRUE(fails(ErrorCode::kNotFound, {path}, [&] { read_file(path); }));
  EXPECT_TRUE(fails(ErrorCode::kFailedPrecondition, {root}, [&] { read_file(root); }));
  write_file(path, "kept");
  EXPECT_TRUE(
      fails(ErrorCode::kAlreadyExists, {path}, [&] { files().create(path, WriteMode::kCreate); }));
  EXPECT_TRUE(refuses({"zero byte"}, [&] { write_file(path + '\0' + "x", ""); }));
  EXPECT_TRUE(fails(ErrorCode::kNotFound, {}, [&] { files().remove_tree(""); }));
  EXPECT_EQ(read_file(path), "kept");
}

TEST_F(Files, AFailedWriteIsNeverForgotten) {
  if (!files().stat("/dev/full")) GTEST_SKIP() << "there is no /dev/full";
  const auto file = files().create("/dev/full", WriteMode::kAppend);
  file->write("x");
  EXPECT_THROW(file->flush(), ResourceExhaustedError);
  EXPECT_THROW(file->write("y"), ResourceExhaustedError);
  EXPECT_THROW(file->close(), ResourceExhaustedError);
}

TEST_F(Files, CopyingAndReplacingLoseNothing) {
  replace_file(path, "kept");
  copy_file(path, root + "/./fïle 1");
  files().make_folders(root + "/folder/inner");
  EXPECT_THROW(copy_file(path, root + "/folder"), FailedPreconditionError);
  EXPECT_EQ(files().list(root), (Texts{"folder", "fïle 1"}));

  std::filesystem::create_directory_symlink(root, root + "/link");
  files().remove_tree(root + "/link/");
  EXPECT_EQ(read_file(path), "kept");
}

TEST_F(Files, AMountCoversWholeNamesOnly) {
  mount("gs://b/", root + "/outer");
  mount("gs://b/inner", root + "/other");
  for (const char* name : {"x/y", "inner/z", "inner2", "inner/../w"}) {
    write_file(std::string("gs://b/") + name, name);
  }
  EXPECT_EQ(files().list(root + "/outer"), (Texts{"inner2", "w", "x"}));
  EXPECT_EQ(read_file(root + "/other/z"), "inner/z");
  EXPECT_EQ(glob("gs://b/*/?"), Texts{"gs://b/x/y"});
  files().rename("gs://b//w", "gs://b/inner/new/w");
  EXPECT_TRUE(files().stat(root + "/other/new/w"));

  EXPECT_TRUE(
      fails(ErrorCode::kUnimplemented, {"--mount gs://b2=DIR"}, [] { read_file("gs://b2/x/y"); }));
  EXPECT_TRUE(refuses({"leads out"}, [] { read_file("gs://b/x/../../other/z"); }));
  EXPECT_TRUE(fails(ErrorCode::kNotFound, {"gs://b/no", root}, [] { read_file("gs://b/no"); }));
  EXPECT_TRUE(refuses({"gs://bucket"}, [&] { mount("gs://", root); }));
  unmount("gs://b");
  EXPECT_THROW(glob("gs://b/*"), UnimplementedError);
}

TEST_F(Files, UntidyTextReadsLikeCleanText) {
  const std::string long_line(io::ByteStream::kLookahead - 6, 'x');  // Its CRLF spans two reads.
  const Texts lines = {"é", "", long_line, long_line + long_line, "z"};
  for (const std::string mark : {"", "\xef\xbb\xbf"}) {
    for (const std::string ending : {"\n", "\r\n"}) {
      std::string text = mark;
      for (const std::string& line : lines) text += line + ending;
      EXPECT_EQ(lines_of(text), lines);
      EXPECT_EQ(lines_of(text.substr(0, text.size() - ending.size())), lines);
    }
    EXPECT_EQ(lines_of(mark), Texts{});
  }
  EXPECT_TRUE(refuses({path, "CR alone"}, [&] { lines_of("a\rb"); }));
  EXPECT_TRUE(refuses({path, "UTF-16"}, [&] { lines_of("\xff\xfez"); }));
}

TEST_F(Files, CompressedTextMustBeWhole) {
  io::deflating(files().create(path, WriteMode::kReplace), Compression::kGzip)->write("a\nb");
  const std::string packed = read_file(path);
  EXPECT_EQ(lines_of(packed + packed, Compression::kGzip), (Texts{"a", "ba", "b"}));
  EXPECT_TRUE(fails(ErrorCode::kDataLoss, {path, "GZIP"}, [&] { lines_of(packed); }));
  EXPECT_TRUE(fails(ErrorCode::kDataLoss, {path, "truncated", "line 2"},
                    [&] { lines_of(packed.substr(0, packed.size() - 1), Compression::kGzip); }));
}

}  // namespace
}  // namespace shardloop
