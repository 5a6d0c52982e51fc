# Builds torch.ops.ascend_spec. ascend_spec.ops runs this on first use and passes:
#   TORCH_DIR, TORCH_CXX11_ABI, TORCH_NPU_DIR   the running torch and torch_npu
#   ASCEND_HOME_PATH, SOC_VERSION               CANN and the chip, where there is one
cmake_minimum_required(VERSION 3.18)
project(ascend_spec_ops LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
set(KERNELS
  ${PROJECT_SOURCE_DIR}/kernels/accept_tokens.cpp
  ${PROJECT_SOURCE_DIR}/kernels/fill_metadata.cpp)

if(ASCEND_HOME_PATH)
  find_file(ASCENDC_CMAKE ascendc.cmake PATHS ${ASCEND_HOME_PATH} NO_DEFAULT_PATH PATH_SUFFIXES
    tools/tikcpp/ascendc_kernel_cmake
    compiler/tikcpp/ascendc_kernel_cmake
    ascendc_devkit/tikcpp/samples/cmake)
endif()

if(ASCENDC_CMAKE)
  # Plain ascend910b would select the older c100 chip.
  string(TOLOWER "${SOC_VERSION}" SOC_VERSION)
  if(NOT SOC_VERSION MATCHES "^ascend910(b[1-4].*|_93[0-9][0-9])$")
    message(FATAL_ERROR "SOC_VERSION is '${SOC_VERSION}', but the kernels need an Atlas A2 or A3, "
      "such as ascend910b1 or ascend910_9391.")
  endif()
  set(RUN_MODE npu)
  set(ASCEND_CANN_PACKAGE_PATH ${ASCEND_HOME_PATH})
  include(${ASCENDC_CMAKE})
  ascendc_library(ascend_spec_kernels SHARED ${KERNELS})
  set(DEVICE_LIBRARIES torch_npu ascendcl)
  set(DEVICE_LIBRARY_DIRS ${TORCH_NPU_DIR}/lib ${ASCEND_HOME_PATH}/lib64)
elseif(EXISTS ${TORCH_NPU_DIR}/include/torch_npu/csrc/emulated)
  add_library(ascend_spec_kernels STATIC ${KERNELS} standin/core.cpp)
  target_include_directories(ascend_spec_kernels PRIVATE standin ${TORCH_NPU_DIR}/include)
  # The vendor's compiler is clang-based, and refuses narrowing that g++ lets through.
  target_compile_options(ascend_spec_kernels PRIVATE -Wall -Wextra -Werror=narrowing)
else()
  message(FATAL_ERROR "CANN's ascendc.cmake was not found under ASCEND_HOME_PATH "
    "('${ASCEND_HOME_PATH}'). Source CANN's set_env.sh, or use `ascend-spec emulate`.")
endif()

add_library(ascend_spec_ops SHARED binding.cpp)
set_target_properties(ascend_spec_ops PROPERTIES CXX_STANDARD 20 BUILD_RPATH "$ORIGIN")
target_compile_options(ascend_spec_ops PRIVATE -O1 -Wall)
target_compile_definitions(ascend_spec_ops PRIVATE _GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI})
target_include_directories(ascend_spec_ops SYSTEM PRIVATE
  ${TORCH_DIR}/include ${TORCH_NPU_DIR}/include ${TORCH_NPU_DIR}/include/third_party/acl/inc)
target_link_directories(ascend_spec_ops PRIVATE ${TORCH_DIR}/lib ${DEVICE_LIBRARY_DIRS})
target_link_libraries(ascend_spec_ops PRIVATE ascend_spec_kernels c10 torch_cpu ${DEVICE_LIBRARIES})
