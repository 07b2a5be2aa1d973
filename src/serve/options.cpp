#include "serve/options.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "core/errors.h"
#include "io/paths.h"
#include "serve/json.h"

namespace shardloop::serve {
namespace {

/// cpp-httplib refuses a socket whose number `select` could not take.
constexpr int kMostConnections = 900;

int option_number(std::string_view flag, std::string_view text, int least, int most = 1 << 30) {
  int number = 0;
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (fault != std::errc() || end != text.data() + text.size() || number < least || number > most) {
    invalid("{}: '{}' is not a whole number from {} to {}", flag, text, least, most);
  }
  return number;
}

Dims option_sizes(std::string_view flag, std::string_view text) {
  Dims sizes;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = std::min(text.find(',', begin), text.size());
    sizes.push_back(option_number(flag, text.substr(begin, end - begin), 1));
    begin = end + 1;
  }
  return sizes;
}

void set_option(ServerOptions& options, std::string_view flag, std::string_view value) {
  if (flag == "--model-dir") {
    options.model_dir = value;
  } else if (flag == "--model-name") {
    options.model_name = value;
  } else if (flag == "--host") {
    options.host = value;
  } else if (flag == "--port") {
    options.port = option_number(flag, value, 0, 65535);
  } else if (flag == "--poll-ms") {
    options.poll_period = std::chrono::milliseconds(option_number(flag, value, 1));
  } else if (flag == "--timeout-ms") {
    options.timeout = std::chrono::milliseconds(option_number(flag, value, 1));
  } else if (flag == "--max-body-bytes") {
    options.max_body_bytes = option_number(flag, value, 1, static_cast<int>(kMaxJsonBytes));
  } else if (flag == "--max-connections") {
    options.max_connections = option_number(flag, value, 1, kMostConnections);
  } else if (flag == "--max-batch-size") {
    options.batching.max_batch_size = option_number(flag, value, 1);
  } else if (flag == "--batch-timeout-micros") {
    options.batching.timeout = std::chrono::microseconds(option_number(flag, value, 0));
  } else if (flag == "--allowed-batch-sizes") {
    options.batching.allowed_batch_sizes = option_sizes(flag, value);
  } else if (flag == "--max-enqueued-batches") {
    options.batching.max_enqueued_batches = option_number(flag, value, 1);
  } else if (flag == "--batch-threads") {
    options.batching.threads = option_number(flag, value, 1);
  } else {
    invalid("there is no option {}", flag);
  }
}

std::string name_of_model_folder(const std::string& folder) {
  std::string path = std::filesystem::absolute(folder).lexically_normal();
  if (path.ends_with('/')) path.pop_back();
  return io::name_of(path);
}

}  // namespace

ServerOptions parse_options(std::span<const std::string_view> words) {
  ServerOptions options;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (!word.starts_with("--")) invalid("'{}' is not an option", word);
    if (const std::size_t equals = word.find('='); equals != std::string_view::npos) {
      set_option(options, word.substr(0, equals), word.substr(equals + 1));
    } else {
      set_option(options, word, ++i < words.size() ? words[i] : "");
    }
  }
  if (options.model_dir.empty()) invalid("give the model's folder with --model-dir");
  // An empty one would mean every address.
  if (options.host.empty()) invalid("--host needs an address");
  if (options.model_name.empty()) options.model_name = name_of_model_folder(options.model_dir);
  if (options.model_name.empty() || options.model_name.find('/') != std::string::npos ||
      !is_utf8(options.model_name)) {
    invalid("'{}' cannot be in a URL; give another --model-name", options.model_name);
  }
  runtime::check_batcher_options(options.batching);
  return options;
}

std::string_view usage() {
  return R"(usage: shardloop serve --model-dir DIR [OPTION...]

Serves the newest version of a SavedModel through TensorFlow Serving's REST API.

  --model-dir DIR             a folder of numbered versions, or one SavedModel
  --model-name NAME           its name in URLs (default: the folder's)
  --host ADDRESS              where to listen (127.0.0.1)
  --port N                    0 takes any free port (8501)
  --poll-ms N                 how often to look for a new version (1000)

  --max-batch-size N          the most rows to merge; 1 turns batching off (64)
  --batch-timeout-micros N    how long a batch waits for more (1000)
  --allowed-batch-sizes A,B   sizes to pad to, ending in the largest (powers of two)
  --batch-threads N           batches of a signature that run at once (2)
  --max-enqueued-batches N    batches of a signature that may wait (100)

  --max-body-bytes N          the largest request, once decompressed (16777216)
  --max-connections N         open at once (512)
  --timeout-ms N              to receive a request, to compute, and to send, each (30000)
)";
}

}  // namespace shardloop::serve
