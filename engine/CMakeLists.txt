cmake_minimum_required(VERSION 3.22)
project(gradwave_engine LANGUAGES CXX)

option(GRADWAVE_TESTS "Build the C++ tests, with warnings as errors, in place of the Python extension" OFF)
set(GRADWAVE_SANITIZERS "address,undefined" CACHE STRING "For the tests; empty for none")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# A fused multiply-add rounds differently, and ARM has one by default.
add_compile_options(-ffp-contract=off)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

if(GRADWAVE_TESTS)
  add_compile_options(-O0 -g1 -Wall -Wextra -Wpedantic -Wno-missing-field-initializers -Werror)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  if(GRADWAVE_SANITIZERS)
    add_compile_options(-fsanitize=${GRADWAVE_SANITIZERS} -fno-sanitize-recover=all)
    add_link_options(-fsanitize=${GRADWAVE_SANITIZERS})
  endif()
endif()

# Names that start with a dot are editors' files.
file(GLOB_RECURSE all_files CONFIGURE_DEPENDS [a-z]*.h [a-z]*.cc)
file(GLOB_RECURSE test_files CONFIGURE_DEPENDS tests/[a-z]*.h tests/[a-z]*.cc)
file(GLOB_RECURSE binding_files CONFIGURE_DEPENDS bindings/[a-z]*.h bindings/[a-z]*.cc)
list(REMOVE_ITEM all_files ${test_files})
set(engine_files ${all_files})
list(REMOVE_ITEM engine_files ${binding_files})

add_library(engine STATIC ${engine_files})
target_include_directories(engine PUBLIC . host mac phy)

if(GRADWAVE_TESTS)
  find_package(doctest REQUIRED)
  add_executable(engine_tests ${test_files})
  target_link_libraries(engine_tests PRIVATE engine doctest::doctest)
  return()
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

add_custom_command(OUTPUT digest.cc
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${all_files}" -DOUTPUT=digest.cc -P ${PROJECT_SOURCE_DIR}/bindings/digest.cmake
  DEPENDS ${all_files} VERBATIM)
nanobind_add_module(_engine ${binding_files} digest.cc)
target_link_libraries(_engine PRIVATE engine)
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0) # It compiles sooner.

if(SKBUILD_STATE STREQUAL "wheel")
  install(TARGETS _engine LIBRARY DESTINATION gradwave)
else()
  # In a checkout, the extension lies beside the Python that loads it.
  set_target_properties(_engine PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/../src/gradwave)
endif()
