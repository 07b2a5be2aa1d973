// Fits a line with its variable on a server, which needs the installed library to find its plugin,
// and catches one of the library's errors by its type.

#include <shardloop/shardloop.h>

#include <iomanip>
#include <iostream>

int main() try {
  namespace sl = shardloop;
  const sl::Graph graph;
  const sl::Value x = sl::placeholder(graph, sl::DType::kFloat32, {});
  const sl::Variable slope = sl::make_variable(graph, 0.0);
  const sl::Operation step = sl::GradientDescent(0.25).minimize(sl::square(slope * x - 3 * x));

  const sl::Server server({{"worker", {"127.0.0.1:0"}}}, "worker", 0);
  sl::Session session(graph, {.target = server.target()});
  session.run(sl::variables_initializer(graph));
  for (int i = 0; i < 20; ++i) session.run(step, {{x, sl::Tensor::scalar(1.0F)}});
  try {
    session.run(step);
  } catch (const sl::InvalidArgumentError&) {
    std::cout << std::fixed << std::setprecision(2);
    std::cout << "slope: " << session.eval(slope).item<float>() << '\n';
    return 0;
  }
  std::cerr << "a run without its feed was not refused\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
