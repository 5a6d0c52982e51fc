# The emulated NPU's torch backend. ascend_spec/emulator/device/backend.py passes the variables.
cmake_minimum_required(VERSION 3.18)
project(emulated_npu LANGUAGES CXX)

add_library(emulated_npu MODULE memory.cpp backend.cpp module.cpp thin_matmul.cpp)
set_target_properties(emulated_npu PROPERTIES
  PREFIX "" CXX_STANDARD 20 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
target_compile_options(emulated_npu PRIVATE -O1 -Wall)
set_source_files_properties(thin_matmul.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast")
target_compile_definitions(emulated_npu PRIVATE _GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI})
target_include_directories(emulated_npu PRIVATE ../site/torch_npu/include)
target_include_directories(emulated_npu SYSTEM PRIVATE
  ${TORCH_DIR}/include ${TORCH_DIR}/include/torch/csrc/api/include ${PYTHON_INCLUDE_DIR})
target_link_directories(emulated_npu PRIVATE ${TORCH_DIR}/lib)
target_link_libraries(emulated_npu PRIVATE c10 torch_cpu torch_python)
find_package(OpenMP)
if(OpenMP_CXX_FOUND)  # without it, at::parallel_for uses one thread
  target_link_libraries(emulated_npu PRIVATE OpenMP::OpenMP_CXX)
endif()
