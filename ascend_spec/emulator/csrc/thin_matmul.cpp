// A float32 product of a few rows with a large weight matrix, which it reads from memory once.
//
// That is what a decode step is made of. BLAS spends twice as long on four rows as on one, so
// verifying drafts would be bound by arithmetic here, where on an NPU it is bound by memory.
#include "thin_matmul.h"

#include <ATen/Parallel.h>

namespace emulated_npu {
namespace {

constexpr int64_t kLanes = 8;
constexpr int64_t kRowTile = 4;     // with kColumnTile, eight accumulators: enough to fill the pipes
constexpr int64_t kColumnTile = 2;  // output columns, which are rows of the weight
constexpr int64_t kPrefetchAhead = 1024;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float)), aligned(alignof(float))));

struct Product {
  const float *x, *weight;  // [rows, depth] and [columns, depth]
  float* out;               // [rows, columns]
  int64_t rows, columns, depth;
};

template <int Rows>
[[gnu::always_inline]] inline void Tile(const Product& p, int64_t row, int64_t column) {
  Lanes sums[Rows][kColumnTile] = {};
  const float *x = p.x + row * p.depth, *weight = p.weight + column * p.depth;
  for (int64_t k = 0; k < p.depth; k += kLanes) {
    __builtin_prefetch(weight + kColumnTile * (p.depth + k) + kPrefetchAhead);
    for (int c = 0; c < kColumnTile; ++c) {
      const Lanes w = *reinterpret_cast<const Lanes*>(weight + c * p.depth + k);
      for (int r = 0; r < Rows; ++r) {
        sums[r][c] += w * *reinterpret_cast<const Lanes*>(x + r * p.depth + k);
      }
    }
  }
  for (int r = 0; r < Rows; ++r) {
    for (int c = 0; c < kColumnTile; ++c) {
      const Lanes& s = sums[r][c];
      p.out[(row + r) * p.columns + column + c] =
          ((s[0] + s[4]) + (s[1] + s[5])) + ((s[2] + s[6]) + (s[3] + s[7]));
    }
  }
}

#ifdef __x86_64__
[[gnu::target_clones("arch=x86-64-v3", "default")]]
#endif
void Columns(const Product& p, int64_t begin, int64_t end) {
  for (int64_t column = begin; column < end; column += kColumnTile) {
    int64_t row = 0;
    for (; row + kRowTile <= p.rows; row += kRowTile) Tile<kRowTile>(p, row, column);
    for (; row < p.rows; ++row) Tile<1>(p, row, column);
  }
}

}  // namespace

bool ThinMatmul(const at::Tensor& x, const at::Tensor& transposed, const at::Tensor& out) {
  constexpr int64_t kMostRows = 32;  // past this, BLAS is as fast
  const auto isFloatMatrix = [](const at::Tensor& t) {
    return t.scalar_type() == at::kFloat && t.dim() == 2;
  };
  if (!isFloatMatrix(x) || !isFloatMatrix(transposed) || !isFloatMatrix(out)) return false;
  const int64_t rows = x.size(0), depth = x.size(1), columns = transposed.size(1);
  const bool suits = rows <= kMostRows && depth % kLanes == 0 && columns % kColumnTile == 0 &&
                     transposed.size(0) == depth && transposed.stride(0) == 1 &&
                     transposed.stride(1) == depth && x.is_contiguous() && out.is_contiguous() &&
                     out.size(0) == rows && out.size(1) == columns;
  if (!suits) return false;
  const Product p{x.const_data_ptr<float>(), transposed.const_data_ptr<float>(),
                  out.mutable_data_ptr<float>(), rows, columns, depth};
  at::parallel_for(0, columns / kColumnTile, 128, [&](int64_t begin, int64_t end) {
    Columns(p, begin * kColumnTile, end * kColumnTile);
  });
  return true;
}

}  // namespace emulated_npu
