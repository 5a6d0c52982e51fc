# Builds torch.ops.ascend_spec into lib/. ascend_spec/ops/library.py runs this and passes:
#   TORCH_DIR, TORCH_CXX11_ABI         the running torch
#   TORCH_NPU_DIR, TORCH_NPU_VERSION   its torch_npu
#   ASCEND_HOME_PATH, SOC_VERSION      CANN, where there is one, and the chip as CANN names it
#   ASCEND_PYTHON_EXECUTABLE           what runs CANN's scripts
#   CMAKE_BUILD_TYPE                   which CANN's scripts need too
cmake_minimum_required(VERSION 3.18)
project(ascend_spec_ops LANGUAGES C CXX) # CANN's module reads the C compiler's version
message(STATUS "Building for ${SOC_VERSION} and torch_npu ${TORCH_NPU_VERSION}")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
# The libraries move to the cache, so they hold no path of this build.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(KERNELS kernels/accept_tokens.cpp kernels/gather_verdict.cpp kernels/fill_metadata.cpp
    kernels/lookup_drafts.cpp kernels/draw_tokens.cpp kernels/join_keys.cpp)

if(ASCEND_HOME_PATH)
  find_file(ASCENDC_CMAKE ascendc.cmake PATHS ${ASCEND_HOME_PATH} NO_DEFAULT_PATH PATH_SUFFIXES
    tools/tikcpp/ascendc_kernel_cmake
    compiler/tikcpp/ascendc_kernel_cmake
    ascendc_devkit/tikcpp/samples/cmake)
endif()

if(ASCENDC_CMAKE)
  # CANN's scripts split command lines at spaces. Our sources may lie anywhere, so it gets a copy.
  if(CMAKE_BINARY_DIR MATCHES " ")
    message(FATAL_ERROR "CANN cannot build in a folder with a space in its path. Set TMPDIR to "
      "a folder with none. The build is in '${CMAKE_BINARY_DIR}'.")
  elseif(ASCEND_HOME_PATH MATCHES " ")
    message(FATAL_ERROR "CANN cannot build when its own path holds a space. Install it in a "
      "folder with none. It is in '${ASCEND_HOME_PATH}'.")
  endif()
  file(GLOB KERNEL_FILES RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/kernels/*)
  foreach(file ${KERNEL_FILES})
    configure_file(${file} ${file} COPYONLY)
  endforeach()
  list(TRANSFORM KERNELS PREPEND ${PROJECT_BINARY_DIR}/)

  set(RUN_MODE npu)
  set(ASCEND_CANN_PACKAGE_PATH ${ASCEND_HOME_PATH})
  include(${ASCENDC_CMAKE})
  ascendc_library(ascend_spec_kernels SHARED ${KERNELS})
  # Our events are complete, and the vendor warns against those that the compiler would add to them.
  ascendc_compile_options(ascend_spec_kernels PRIVATE --cce-auto-sync=off)
  # CANN's module switches run paths off, and the binding needs one to find the kernels' library.
  # That library cannot be loaded first and alone: CANN leaves it to whoever links the library to
  # bring in the runtime that it calls.
  set(CMAKE_SKIP_RPATH OFF)
  set(DEVICE_LIBRARIES torch_npu ascendcl)
  set(DEVICE_LIBRARY_DIRS ${TORCH_NPU_DIR}/lib ${ASCEND_HOME_PATH}/lib64)
elseif(EXISTS ${TORCH_NPU_DIR}/include/torch_npu/csrc/emulated)
  include(standin/stubs.cmake)
  standin_stubs(STUBS ${PROJECT_BINARY_DIR}/stubs ${KERNELS})
  add_library(ascend_spec_kernels STATIC ${STUBS} standin/core.cpp)
  target_include_directories(ascend_spec_kernels INTERFACE ${PROJECT_BINARY_DIR}/stubs)
  target_include_directories(ascend_spec_kernels PRIVATE standin ${TORCH_NPU_DIR}/include)
  # The vendor's compiler is clang-based, and refuses narrowing that g++ lets through.
  target_compile_options(ascend_spec_kernels PRIVATE -Wall -Wextra -Werror=narrowing)
else()
  message(FATAL_ERROR "CANN's ascendc.cmake was not found under ASCEND_HOME_PATH "
    "('${ASCEND_HOME_PATH}'). Source CANN's set_env.sh, or use `ascend-spec emulate`.")
endif()

add_library(ascend_spec_ops SHARED binding.cpp launches.cpp)
set_target_properties(ascend_spec_ops PROPERTIES CXX_STANDARD 20 INSTALL_RPATH "$ORIGIN")
target_compile_options(ascend_spec_ops PRIVATE -O1 -Wall)
target_compile_definitions(ascend_spec_ops PRIVATE _GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI})
target_include_directories(ascend_spec_ops SYSTEM PRIVATE
  ${TORCH_DIR}/include ${TORCH_NPU_DIR}/include ${TORCH_NPU_DIR}/include/third_party/acl/inc)
target_link_directories(ascend_spec_ops PRIVATE ${TORCH_DIR}/lib ${DEVICE_LIBRARY_DIRS})
target_link_libraries(ascend_spec_ops PRIVATE ascend_spec_kernels c10 torch_cpu ${DEVICE_LIBRARIES})
