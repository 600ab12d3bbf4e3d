// What of a product's epilogue the copy engine can move. See "Boxes" in docs/kernels.md.
#pragma once

#include "ir/program/program.h"

namespace ingot {

/// A matrix of the product's size that the epilogue loads or stores.
struct BoxedMatrix {
  size_t number = 0;  ///< Of its store, or of its Load.
  BufferId buffer = -1;
  rt::MatrixOperand layout{};
  int64_t base = 0;
};

struct BoxedMatrices {
  BoxedMatrix result;
  std::optional<BoxedMatrix> residual;  ///< It has the result's type.
};

/// A box's rows, and the bytes of results in each.
constexpr int kBoxRows = 64, kBoxRowBytes = 64;
/// The threads that share a row, and the neighbouring results that each has.
constexpr int kBoxThreads = 4, kBoxLanes = 8;

/// Whether the product has one matrix of weights, in the order for kBoxLanes, and an epilogue that
/// neither folds nor takes row values. Its results can then stay on the chip for further work.
bool can_hand_on_results(const ProductKernel& kernel);

/// Where the epilogue's results lie, if they are this matrix.
Index plain_offset(const ProductKernel& kernel, rt::MatrixOperand layout, int64_t base);

/// The first matrix of this type that the epilogue loads.
std::optional<BoxedMatrix> residual_of(const Program& program, const ProductKernel& kernel,
                                       DType dtype);

/// Nothing unless some result is a plain matrix of which a tile this wide holds whole boxes.
std::optional<BoxedMatrices> boxed_matrices(const Program& program, const ProductKernel& kernel,
                                            int tile_n);

/// Gives each step that cannot have its boxes the other choice.
void settle_boxes(const Program& program, std::vector<Step>& steps);

}  // namespace ingot
