#pragma once

// The passes that turn a program into another. Each keeps every value's type, and leaves no dead
// code behind.

#include <optional>

#include "compiler/evaluator.h"
#include "ir/builder.h"

namespace shardloop::compiler {

/// Drops what neither a result nor an effect depends on, values carried by loops included.
void prune(ir::Program& program);

/// Replaces work on values that a replica divides among its cores with work on their parts.
void partition(ir::Program& program);

/// Computes the instructions whose operands are constants.
void fold(ir::Program& program, Evaluator evaluator);
/// The constant that one instruction folds to, if it should.
ir::Val folded(ir::Builder& builder, const ir::Instr& instr, Evaluator evaluator);

/// Applies identities that keep every bit of a result, and folds what they uncover.
void simplify(ir::Program& program, Evaluator evaluator);

/// Computes once what is computed twice.
void merge(ir::Program& program);

/// Spares recurrent layers the results that nothing uses, and reading a gradient that only repeats.
void trim_recurrences(ir::Program& program);

/// Moves a bias and a rectifier into a convolution, and their gradients ahead of unpooling.
void fuse_windows(ir::Program& program);

/// Turns a product with long one-hot rows into a gather, and its gradient into a scatter.
void look_up_one_hots(ir::Program& program);

/// Keeps a large table that is zero but for a few rows, such as an embedding's gradient, as those
/// rows and a list of where each row of the table is.
void compact_rows(ir::Program& program);

/// Turns a sum over replicas of large products, such as weight gradients, into one deeper product.
void sum_products(ir::Program& program);

/// Leaves to a sum over replicas the light work on its terms, such as clipping, which then costs no
/// pass of its own over each replica's memory.
void defer_to_sums(ir::Program& program);

/// Expresses sums over replicas as plain reductions, for a back end whose replicas share memory.
void expand_collectives(ir::Program& program);

/// Computes large element-wise values again where they are needed much later, rather than keep
/// them.
void recompute(ir::Program& program);

/// Gathers element-wise instructions, what they read and their reductions into kFused ones.
void fuse(ir::Program& program);

/// Has a kFused instruction compute a large, shallow matrix product that only it reads.
void fuse_products(ir::Program& program);

/// Orders instructions so that replicas meet as seldom as possible.
void schedule(ir::Program& program);

}  // namespace shardloop::compiler
