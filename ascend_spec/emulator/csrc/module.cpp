// The Python module, and the entry through which compiled kernels reach the device.
#include <ATen/ScalarOps.h>
#include <pybind11/functional.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
#include <torch_npu/csrc/emulated/KernelLaunch.h>

#include "memory.h"
#include "thin_matmul.h"

namespace emulated_npu {
namespace {

py::handle kernel_launcher;
std::atomic<int64_t> task_queue_drains{0};

at::Tensor ViewOver(const at::Tensor& like, c10::Storage storage, c10::DispatchKey key) {
  auto view = at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                       c10::DispatchKeySet(key), like.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(),
                                                    like.storage_offset());
  return view;
}

std::pair<at::Tensor, std::shared_ptr<Block>> HostAlias(const at::Tensor& tensor) {
  Handle* handle = HandleOf(tensor.storage());
  if (!handle) return {at::empty(tensor.sizes(), tensor.options().device(c10::kCPU)), nullptr};
  return {ViewOver(tensor, handle->host_view, c10::DispatchKey::CPU), handle->block};
}

at::Tensor WeakReference(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_privateuseone(), "_weak_ref_tensor needs an NPU tensor");
  const c10::Storage& owner = tensor.storage();
  c10::Storage weak(c10::Storage::use_byte_size_t(), owner.nbytes(), WeakPointerTo(owner));
  return ViewOver(tensor, std::move(weak), c10::DispatchKey::PrivateUse1);
}

// A Python number as torch passes it for a Tensor argument: it takes no part in type promotion.
template <typename T>
at::Tensor WrapNumber(T number) {
  return at::native::wrapped_scalar_tensor(number);
}

}  // namespace

void LaunchKernel(const std::string& name, const std::vector<const void*>& pointers, Kernel run) {
  std::vector<std::shared_ptr<Block>> blocks;
  std::vector<Allocation> allocations;
  for (const void* pointer : pointers) {
    auto block = BlockAt(pointer);
    TORCH_CHECK(block, name, ": an argument does not point into device memory");
    allocations.push_back({block->data, block->size});
    blocks.push_back(std::move(block));
  }
  // CANN's launch stub allocates an overflow status, and frees it once the launch is issued. That
  // goes past torch's allocator, so it is in no pool and no total. A replay does not run the stub.
  CountAllocation();
  py::gil_scoped_acquire gil;
  kernel_launcher(name, std::function<void()>([=] { run(allocations); }), blocks);
}

void DrainTaskQueue() { ++task_queue_drains; }

PYBIND11_MODULE(emulated_npu, m) {
  py::class_<Block, std::shared_ptr<Block>>(m, "Block")
      .def_property_readonly("freed_at", [](const Block& block) { return block.freed_at.load(); });
  py::class_<Pool, std::shared_ptr<Pool>>(m, "Pool").def(py::init<>());
  py::class_<MemoryStats>(m, "MemoryStats")
      .def_readonly("allocated", &MemoryStats::allocated)
      .def_readonly("reserved", &MemoryStats::reserved)
      .def_readonly("allocations", &MemoryStats::allocations)
      .def_readwrite("peak", &MemoryStats::peak)
      .def_readwrite("capacity", &MemoryStats::capacity);
  m.attr("memory") = py::cast(&Stats(), py::return_value_policy::reference);
  m.def("tick", Tick);
  m.def("task_queue_drains", [] { return task_queue_drains.load(); });
  m.def("allocate_from", AllocateFrom);
  m.def("host_alias", HostAlias);
  m.def("thin_matmul", ThinMatmul);
  m.def("weak_reference", WeakReference);
  m.def("current_device", [] { return int(CurrentDevice()); });
  m.def("set_device", [](int index) { CurrentDevice() = index; });
  m.def("set_kernel_launcher", [](py::object launcher) { kernel_launcher = launcher.release(); });
  m.def("wrap_number", WrapNumber<bool>, py::arg().noconvert());
  m.def("wrap_number", WrapNumber<int64_t>, py::arg().noconvert());
  m.def("wrap_number", WrapNumber<double>);
  m.def("is_wrapped_number",
        [](const at::Tensor& x) { return x.unsafeGetTensorImpl()->is_wrapped_number(); });
}

}  // namespace emulated_npu
