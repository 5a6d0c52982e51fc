// The part of torch_npu's header that an op binding uses.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>

namespace at_npu::native {

struct OpCommand {
  static void RunOpApi(const std::string& name, std::function<int()> handler) {
    if (handler() != 0) throw std::runtime_error(name + ": the launch failed");
  }
};

}  // namespace at_npu::native
