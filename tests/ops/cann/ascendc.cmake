# Stands in for CANN's module, with the C++ compiler and our CPU model in place of its compiler.
# It has each setting and habit of the real one that touches our build. The comments name the file
# that has it, under cmake/asc/legacy_modules in asc-devkit 9.1.0.
set(STANDIN_DIR ${CMAKE_CURRENT_LIST_DIR})

# host_config.cmake. These are the chips of architecture c220, which our kernels are written for.
set(C220_CHIPS ascend910b1 ascend910b2 ascend910b2c ascend910b3 ascend910b4 ascend910b4-1
  ascend910_9362 ascend910_9372 ascend910_9381 ascend910_9382 ascend910_9391 ascend910_9392)
string(TOLOWER "${SOC_VERSION}" CHIP)
if(NOT CHIP IN_LIST C220_CHIPS)
  message(FATAL_ERROR "stand-in: '${SOC_VERSION}' is no name of a c220 chip")
elseif(NOT EXISTS "${ASCEND_CANN_PACKAGE_PATH}")
  message(FATAL_ERROR "stand-in: ASCEND_CANN_PACKAGE_PATH is no folder")
elseif(DEFINED RUN_MODE AND NOT RUN_MODE STREQUAL npu)
  message(FATAL_ERROR "stand-in: RUN_MODE would link a simulator")
endif()
set(ASCEND_PYTHON_EXECUTABLE python3 CACHE STRING "")
set(CMAKE_SKIP_RPATH TRUE)
include(ExternalProject)
include(${ASCEND_CANN_PACKAGE_PATH}/include/stubs.cmake)

# function.cmake
function(ascendc_library name type)
  if(NOT CMAKE_BUILD_TYPE)
    message(FATAL_ERROR "stand-in: the scripts' --build-type would get no value")
  endif()

  # The kernels are compiled in projects of their own, which see no property of our targets, and
  # their objects are installed back here. A script writes each source's path into a CMake file,
  # with no quotes (util/extract_src_template.py).
  set(objects ${CMAKE_CURRENT_BINARY_DIR}/${name}_host_dir)
  set(sources ${CMAKE_BINARY_DIR}/auto_gen/${name}/sources.cmake)
  file(WRITE ${sources} "")
  standin_stubs(stubs ${CMAKE_BINARY_DIR}/include/${name} ${ARGN}) # util/extract_host_stub.py
  foreach(source ${stubs})
    get_filename_component(source ${source} ABSOLUTE)
    file(APPEND ${sources} "list(APPEND SOURCES ${source})\n")
  endforeach()
  ExternalProject_Add(${name}_host
    SOURCE_DIR ${STANDIN_DIR}/host_project
    CMAKE_ARGS -DSOURCE_LIST=${sources} -DCMAKE_INSTALL_PREFIX=${objects}
      -DCANN=${ASCEND_CANN_PACKAGE_PATH}
    BUILD_ALWAYS TRUE)

  # host_intf.cmake: the old string ABI, and every symbol bound as the library loads.
  set(stub ${CMAKE_BINARY_DIR}/auto_gen/${name}/host_stub.cpp)
  configure_file(${STANDIN_DIR}/host_stub.cpp ${stub} COPYONLY)
  add_library(${name}_host_stub_obj OBJECT ${stub})
  target_compile_options(${name}_host_stub_obj PRIVATE -fPIC)
  target_compile_definitions(${name}_host_stub_obj PRIVATE _GLIBCXX_USE_CXX11_ABI=0)
  add_library(${name} ${type} $<TARGET_OBJECTS:${name}_host_stub_obj>)
  target_link_options(${name} PRIVATE -Wl,-z,now $<$<CONFIG:Release>:-s>)

  target_include_directories(${name} INTERFACE ${CMAKE_BINARY_DIR}/include/${name})

  # The library calls the runtime, but only its users link that.
  target_link_directories(${name} PUBLIC ${ASCEND_CANN_PACKAGE_PATH}/lib64)
  target_link_libraries(${name} INTERFACE ascendcl runtime)
  set_target_properties(${name} PROPERTIES
    ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)

  add_dependencies(${name} ${name}_host)
  add_custom_command(TARGET ${name} POST_BUILD
    COMMAND rm -f $<TARGET_FILE:${name}>
    COMMAND ${ASCEND_PYTHON_EXECUTABLE} ${STANDIN_DIR}/link_again.py
      ${CMAKE_CURRENT_BINARY_DIR} ${name} ${objects})
endfunction()

# function.cmake. These reach the device's compiler alone, which is not here.
function(ascendc_compile_options name scope)
  file(WRITE ${CMAKE_BINARY_DIR}/auto_gen/${name}/device_options "${ARGN}")
endfunction()
