// Einsum, as sums, transposes and one batched matrix product.

#include <algorithm>
#include <cctype>
#include <map>

#include "graph/scopes.h"
#include "ops/rules.h"

namespace shardloop {
namespace ops {
namespace {

// A letter for each axis. Those of an ellipsis are -1, -2 and so on, from its end.
using Labels = Dims;

constexpr std::string_view kEllipsis = "...";

template <class List, class Item>
bool has(const List& list, const Item& item) {
  return std::ranges::find(list, item) != list.end();
}

std::int64_t place_of(const Labels& labels, std::int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

// An equation's terms, with a star for each ellipsis.
struct Equation {
  explicit Equation(std::string_view given) {
    std::string text(given);
    std::erase(text, ' ');
    for (auto at = text.find(kEllipsis); at != std::string::npos; at = text.find(kEllipsis)) {
      text.replace(at, kEllipsis.size(), "*");
    }
    const auto arrow = text.find("->");
    for (const char c : text.substr(0, arrow)) {
      if (c == ',') {
        inputs.emplace_back();
      } else {
        inputs.back() += c;
      }
    }
    output = arrow != std::string::npos ? text.substr(arrow + 2) : implied_output();
    const auto is_valid = [](const std::string& term) {
      return std::ranges::count(term, '*') <= 1 && std::ranges::all_of(term, [](unsigned char c) {
               return c == '*' || std::isalpha(c) != 0;
             });
    };
    if (has(given, '*') || !is_valid(output) || !std::ranges::all_of(inputs, is_valid)) {
      invalid("'{}' is not an equation such as 'ij,...jk->...ik'", given);
    }
    for (const char c : output) {
      if (c == '*' || std::ranges::any_of(inputs, [&](auto& term) { return has(term, c); }))
        continue;
      invalid("'{}' is in the result of '{}', but in no input", c, given);
    }
  }

  // Any ellipsis, then the letters that appear once, in order.
  std::string implied_output() const {
    std::map<char, int> counts;
    for (const std::string& term : inputs) {
      for (const char c : term) ++counts[c];
    }
    std::string result;
    for (const auto& [c, count] : counts) {
      if (c == '*' || count == 1) result += c;
    }
    return result;
  }

  void expect_inputs(std::size_t count) const {
    if (inputs.size() == count) return;
    invalid("the equation has {} inputs, but {} were given", inputs.size(), count);
  }

  std::vector<std::string> inputs{""};
  std::string output;
};

Labels labels_of(const std::string& term, std::int64_t hidden) {
  Labels labels;
  for (const char c : term) {
    if (c != '*') labels.push_back(c);
    for (std::int64_t label = -hidden; c == '*' && label < 0; ++label) labels.push_back(label);
  }
  return labels;
}

// The labels of the inputs and then the output. None if an ellipsis covers an unknown rank.
std::vector<Labels> resolve(const Equation& equation, const std::vector<Shape>& shapes) {
  equation.expect_inputs(shapes.size());
  std::vector<Labels> labels;
  std::int64_t most = 0;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const std::string& term = equation.inputs[i];
    const bool open = has(term, '*');
    if (open && !shapes[i].has_rank()) return {};
    const std::int64_t hidden = open ? shapes[i].rank() + 1 - std::ssize(term) : 0;
    most = std::max(most, hidden);
    labels.push_back(labels_of(term, hidden));
    if (shapes[i].has_rank() && shapes[i].rank() != std::ssize(labels.back())) {
      invalid("input {} has shape {}, which does not have the equation's rank", i, shapes[i]);
    }
  }
  if (most > 0 && !has(equation.output, '*')) invalid("the result needs an ellipsis too");
  labels.push_back(labels_of(equation.output, most));
  return labels;
}

ValueInfos infer_einsum(const OpUse& op) {
  if (op.input_count() < 1 || op.input_count() > 2) invalid("Einsum takes one input or two");
  std::vector<Shape> shapes;
  for (const ValueInfo& input : op.infos()) shapes.push_back(input.shape);
  const std::vector<Labels> labels = resolve(Equation(op.attr<std::string>("equation")), shapes);
  if (labels.empty()) return {{op.dtype(0), Shape::unknown()}};
  std::map<std::int64_t, Shape> sizes;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    for (int axis = 0; axis < std::ssize(labels[i]); ++axis) {
      const std::int64_t label = labels[i][axis];
      const Shape size{shapes[i].has_rank() ? shapes[i][axis] : kUnknown};
      Shape& known = sizes.emplace(label, size).first->second;
      if (label > 0 && !known.is_compatible_with(size)) {
        invalid("axis '{}' has both size {} and size {}", static_cast<char>(label), known[0],
                size[0]);
      }
      known = label > 0 ? merge_shapes(known, size) : broadcast_shapes(known, size);
    }
  }
  Dims dims;
  for (const std::int64_t label : labels.back()) dims.push_back(sizes.at(label)[0]);
  return {{op.dtype(0), dims}};
}

struct Labelled {
  Value value;
  Labels labels;

  Value size(std::int64_t label) const { return gather(shape(value), place_of(labels, label)); }

  Value size(const Labels& all) const {
    Value product = constant(value.graph(), 1);
    for (const std::int64_t label : all) product = product * size(label);
    return product;
  }

  Value arranged(const Labels& order) const {
    Dims permutation;
    for (const std::int64_t label : order) permutation.push_back(place_of(labels, label));
    return order == labels ? value : transpose(value, permutation);
  }

  // Whether the coordinates along two axes, which have one label, are equal.
  Value diagonal(std::int64_t first, std::int64_t second) const {
    const auto along = [&](std::int64_t axis) {
      const Value count = size(labels[axis]);
      std::vector<Operand> sizes(labels.size(), 1);
      sizes[axis] = count;
      return reshape(range(0, count), stack(sizes));
    };
    return equal(along(first), along(second));
  }

  // Takes diagonals, and sums away the labels that are not `wanted`.
  void keep(const Labels& wanted) {
    for (std::int64_t axis = std::ssize(labels) - 1; axis >= 0; --axis) {
      const std::int64_t first = place_of(labels, labels[axis]);
      if (first == axis && has(wanted, labels[axis])) continue;
      value = reduce_sum(first == axis ? value : select(diagonal(first, axis), value, 0), axis);
      labels.erase(labels.begin() + axis);
    }
  }

  // The reverse of taking diagonals.
  Value spread_to(const Labels& wanted) {
    for (const std::int64_t label : wanted) {
      if (std::ranges::count(labels, label) == std::ranges::count(wanted, label)) continue;
      value = expand_dims(value, -1);
      labels.push_back(label);
      value = select(diagonal(place_of(labels, label), std::ssize(labels) - 1), value, 0);
    }
    Dims permutation;
    for (const std::int64_t label : wanted) {
      labels[permutation.emplace_back(place_of(labels, label))] = 0;
    }
    return std::ranges::is_sorted(permutation) ? value : transpose(value, permutation);
  }
};

Labels operator+(Labels front, const Labels& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Labelled contract(const Labelled& a, const Labelled& b, const Labels& output) {
  Labels batch;
  Labels inner;
  Labels rows;
  Labels columns;
  for (const std::int64_t label : a.labels) {
    (!has(b.labels, label) ? rows : has(output, label) ? batch : inner).push_back(label);
  }
  for (const std::int64_t label : b.labels) {
    if (!has(a.labels, label)) columns.push_back(label);
  }
  // An operand that has its two sides the other way round is left so, for the product to turn.
  const auto matrices = [&](const Labelled& x, Labels left, Labels right) {
    const bool turned = !left.empty() && !right.empty() && x.labels.back() == left.back();
    if (turned) std::swap(left, right);
    std::vector<Operand> sizes;
    for (const std::int64_t label : batch) sizes.emplace_back(x.size(label));
    sizes.insert(sizes.end(), {x.size(left), x.size(right)});
    return std::pair(reshape(x.arranged(batch + left + right), stack(sizes)), turned);
  };
  const auto left = matrices(a, rows, inner);
  const auto right = matrices(b, inner, columns);
  const Labelled product{call("BatchMatMulV2", {left.first, right.first},
                              {{"adj_x", left.second}, {"adj_y", right.second}}),
                         batch};
  const Labels labels = batch + rows + columns;
  std::vector<Operand> sizes;
  for (const std::int64_t label : labels) {
    sizes.emplace_back((has(batch, label) ? product : has(rows, label) ? a : b).size(label));
  }
  return {reshape(product.value, sizes.empty() ? Operand(Dims()) : stack(sizes)), labels};
}

std::vector<Value> expand_einsum(const std::vector<Value>& in, const Attrs& attrs) {
  std::vector<Shape> shapes(in.size());
  std::ranges::transform(in, shapes.begin(), &Value::shape);
  const std::vector<Labels> labels =
      resolve(Equation(std::get<std::string>(attrs.at("equation"))), shapes);
  if (labels.empty()) {
    fail(ErrorCode::kUnimplemented, "the gradient of an Einsum with an ellipsis needs known ranks");
  }
  const Labels& output = labels.back();
  Labelled result{in[0], labels[0]};
  result.keep(in.size() == 1 ? output : output + labels[1]);
  if (in.size() == 2) {
    Labelled other{in[1], labels[1]};
    other.keep(output + labels[0]);
    result = contract(result, other, output);
  }
  return {result.spread_to(output)};
}

std::string spelled(const std::string& term) {
  std::string text;
  for (const char c : term) text += c == '*' ? kEllipsis : std::string_view(&c, 1);
  return text;
}

}  // namespace

void define_einsum_ops(OpTable& table) {
  table.push_back({
      .name = "Einsum",
      .inputs = {list_of("inputs", kSigned)},
      .attrs = {required("equation", std::string())},
      .infer = infer_einsum,
      .expand = expand_einsum,
  });
}

}  // namespace ops

Value einsum(std::string_view equation, const std::vector<Operand>& inputs, const Name& name) {
  const graph::CallScope scope(ops::graph_of(inputs), name, "einsum");
  const ops::Equation terms = [&] {
    try {
      ops::Equation parsed(equation);
      parsed.expect_inputs(inputs.size());
      return parsed;
    } catch (const Error& error) {
      scope.blame(error);
    }
  }();
  const auto apply = [](const ops::Operands& operands, const std::string& from,
                        const std::string& to) {
    return ops::call("Einsum", operands, {{"equation", ops::spelled(from + "->" + to)}});
  };
  if (inputs.size() == 1) return apply(inputs, terms.inputs[0], terms.output);
  Operand result = inputs[0];
  std::string held = terms.inputs[0];
  for (std::size_t i = 1;; ++i) {
    const std::string pair = held + "," + terms.inputs[i];
    if (i + 1 == inputs.size()) return apply({result, inputs[i]}, pair, terms.output);
    std::string later = terms.output + "*";
    for (std::size_t j = i + 1; j < inputs.size(); ++j) later += terms.inputs[j];
    held.clear();
    for (const char c : pair) {
      if (ops::has(later, c) && !ops::has(held, c)) held += c;
    }
    result = apply({result, inputs[i]}, pair, held);
  }
}

}  // namespace shardloop
