cmake_minimum_required(VERSION 3.16)
project(host_objects LANGUAGES CXX)

include(${SOURCE_LIST})
add_library(objects OBJECT ${SOURCES})
target_compile_options(objects PRIVATE -fPIC -std=c++17)
target_include_directories(objects PRIVATE ${CANN}/include)
install(TARGETS objects DESTINATION .)
