#pragma once

#include <ATen/core/Tensor.h>

namespace emulated_npu {

// out = x @ transposed, on host tensors. Does nothing, and returns false, unless they suit it.
bool ThinMatmul(const at::Tensor& x, const at::Tensor& transposed, const at::Tensor& out);

}  // namespace emulated_npu
