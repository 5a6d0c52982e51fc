# For a build by hand, or an editor's index. ops/ascend_spec_kernels/CMakeLists.txt names the
# variables to pass. With CANN, use the "Unix Makefiles" generator.
cmake_minimum_required(VERSION 3.18)
project(ascend_spec LANGUAGES CXX)
add_subdirectory(ops/ascend_spec_kernels)
