#include "ops/cases.h"

namespace shardloop::trial {
namespace {

using enum Accuracy;

Array batch_matmul(const Call& c) {
  const bool ta = c.attr<bool>("adj_x");
  const bool tb = c.attr<bool>("adj_y");
  const auto side = [&](int input, bool last) {
    return c[input].dims[c[input].rank() - (last ? 1 : 2)];
  };
  const Dims batch = broadcast_dims(
      {Array(part(c[0].dims, 0, c[0].rank() - 2)), Array(part(c[1].dims, 0, c[1].rank() - 2))});
  return generate(joined(batch, {side(0, ta), side(1, !tb)}), [&](const Dims& i) {
    const Dims b = part(i, 0, std::ssize(batch));
    const std::int64_t row = i[batch.size()];
    double sum = 0;
    for (std::int64_t k = 0; k < side(0, !ta); ++k) {
      sum += c[0][joined(b, ta ? Dims{k, row} : Dims{row, k})] *
             c[1][joined(b, tb ? Dims{i.back(), k} : Dims{k, i.back()})];
    }
    return sum;
  });
}

// An ellipsis here is always one axis.
Array einsum(const Call& c) {
  std::vector<std::string> terms{""};
  for (const char letter : c.attr<std::string>("equation")) {
    if (letter == ',' || letter == '>') {
      terms.emplace_back();
    } else if (letter != '-' && (letter != '.' || !terms.back().ends_with('.'))) {
      terms.back() += letter;
    }
  }
  std::string letters;
  Dims sizes;
  for (std::size_t i = 0; i < c.inputs.size(); ++i) {
    for (std::size_t axis = 0; axis < terms[i].size(); ++axis) {
      if (letters.find(terms[i][axis]) == std::string::npos) {
        letters += terms[i][axis];
        sizes.push_back(1);
      }
      if (c.inputs[i].dims[axis] != 1) sizes[letters.find(terms[i][axis])] = c.inputs[i].dims[axis];
    }
  }
  const auto pick = [&](const Dims& all, const std::string& term) {
    Dims picked;
    for (const char letter : term) picked.push_back(all[letters.find(letter)]);
    return picked;
  };
  Array result(pick(sizes, terms.back()));
  for_each_index(sizes, [&](const Dims& at) {
    double term = 1;
    for (std::size_t i = 0; i < c.inputs.size(); ++i) term *= c.inputs[i][pick(at, terms[i])];
    result[pick(at, terms.back())] += term;
  });
  return result;
}

}  // namespace

void add_product_cases(Subjects& t) {
  t.op("BatchMatMulV2", batch_matmul, kAbsolute)
      .on({any({2, 3, 4}), any({2, 4, 2})})
      .on({any({2, 1, 4, 2}), any({3, 4, 3})}, {{"adj_x", true}})
      .on({any({2, 2, 3}), any({4, 3})}, {{"adj_y", true}})
      .on({any({3, 2}), any({2, 1, 3})}, {{"adj_x", true}, {"adj_y", true}})
      .on({any({0, 2, 3}), any({1, 3, 2})})
      .on({any({2, 2, 0}), any({2, 0, 2})})
      .refuses("inner sizes differ", {any({2, 2, 3}), any({2, 2, 3})});
  const auto is = [](const char* equation) {
    return Attrs::value_type{"equation", std::string(equation)};
  };
  t.op("Einsum", einsum, kAbsolute)
      .on({any({2, 3}), any({3, 4})}, {is("ij,jk->ki")})
      .on({any({2, 3, 2, 4}), any({2, 1, 2, 4})}, {is("bfnh,btnh->bnft")})
      .on({any({3, 2, 2}), any({4, 3})}, {is("jix,kj->ik")})
      .on({any({3}), any({3})}, {is("i,i->")})
      .on({any({2}), any({0})}, {is("i,j->ij")})
      .on({any({3, 2, 3})}, {is("iji->ji")})
      .on({any({3, 2})}, {is("ij->iji")})
      .at_edge({any({1, 2, 3}), any({3, 4})}, {is("...ij,j...->i...")})
      .refuses("both size", {any({2, 3}), any({2, 3})}, {is("ij,jk->ik")})
      .refuses("in no input", {any({2})}, {is("i->j")});
}

}  // namespace shardloop::trial
