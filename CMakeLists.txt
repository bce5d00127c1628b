cmake_minimum_required(VERSION 3.26...3.30)
project(onnxtransform LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)  # for which Clang would need another program
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

if(MSVC)
  message(FATAL_ERROR "The kernels need GCC's vector extensions. Build with MinGW-w64's GCC or "
    "Clang, as docs/installation.md describes.")
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize")
if(SANITIZE)
  add_compile_options(-fsanitize=${SANITIZE} -fno-sanitize-recover=all -g1 -O1)
  add_link_options(-fsanitize=${SANITIZE})
endif()

add_library(core STATIC
  native/io/attributes.cpp
  native/io/file.cpp
  native/io/model_walker.cpp
  native/io/read_ahead.cpp
  native/ops/attention.cpp
  native/ops/blocks.cpp
  native/ops/bounds.cpp
  native/ops/columns.cpp
  native/ops/dense.cpp
  native/ops/features.cpp
  native/ops/gather.cpp
  native/ops/integer_matmul.cpp
  native/ops/integer_panels.cpp
  native/ops/linear.cpp
  native/ops/matmul.cpp
  native/ops/pack.cpp
  native/ops/row_blocks.cpp
  native/ops/scores.cpp
  native/ops/stored_matrix.cpp
  native/ops/unfold.cpp
  native/ops/vocabulary.cpp
  native/platform/processor.cpp
  native/shap/compile.cpp
  native/shap/cover_counter.cpp
  native/shap/game.cpp
  native/shap/game_tree.cpp
  native/shap/quadrature.cpp
  native/shap/row_tests.cpp
  native/shap/tree_shap.cpp
  native/system/buffer_pool.cpp
  native/system/pages.cpp
  native/system/thread_pool.cpp
  native/tokens/cache.cpp
  native/tokens/checks.cpp
  native/tokens/program.cpp
  native/trees/compile.cpp
  native/trees/ensemble.cpp
  native/trees/forest.cpp
  native/trees/tree.cpp)
target_include_directories(core PUBLIC native)
# Where a processor could fuse a multiplication and an addition, results would differ by processor.
target_compile_options(core PRIVATE -Wall -Wextra -ffp-contract=off)
target_link_libraries(core PUBLIC Threads::Threads)

if(WIN32)
  target_sources(core PRIVATE native/platform/windows.cpp)
  target_compile_definitions(core PRIVATE NOMINMAX _WIN32_WINNT=0x0A00)
  # Python's folder has none of MinGW's libraries.
  target_link_options(core INTERFACE -static)
elseif(APPLE)
  target_sources(core PRIVATE native/platform/posix.cpp native/platform/macos.cpp)
else()
  target_sources(core PRIVATE native/platform/posix.cpp native/platform/linux.cpp)
endif()

# The kernels are compiled once per instruction set; processor.cpp picks at run time.
function(add_kernels name)
  add_library(kernels_${name} OBJECT
    native/kernels/dense.cpp native/kernels/paged.cpp native/kernels/products.cpp
    native/kernels/shap.cpp native/kernels/simd.cpp)
  target_include_directories(kernels_${name} PRIVATE native)
  target_compile_definitions(kernels_${name} PRIVATE KERNEL_SET=${name})
  target_compile_options(kernels_${name} PRIVATE -Wall -Wextra -Wno-psabi -ffp-contract=fast ${ARGN})
  target_sources(core PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

# A faulty token program can pass any bytes as quantized rows, whose sums may then overflow.
set_source_files_properties(native/kernels/products.cpp PROPERTIES COMPILE_OPTIONS -fwrapv)

add_kernels(baseline)  # SSE2 on x86-64, NEON on 64-bit Arm
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(AVX2 -mavx2 -mbmi2 -mfma -mf16c)
  if(WIN32 AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC spills wide vectors with aligned moves, to a stack that it cannot align on Windows.
    list(APPEND AVX2 -Wa,-muse-unaligned-vector-move)
  endif()
  set(AVX512 ${AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_kernels(avx2 ${AVX2})
  add_kernels(avx2vnni ${AVX2} -mavxvnni)
  add_kernels(avx512 ${AVX512})
  add_kernels(avx512vnni ${AVX512} -mavx512vnni)
elseif(APPLE)
  add_kernels(dotprod)  # which every Mac with an Arm processor has
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|ARM64")
  add_kernels(dotprod -march=armv8.2-a+dotprod)
endif()

# nanobind has the stable ABI from Python 3.12 on. There, 3.1 uses stderr without including it.
add_compile_options("SHELL:-include cstdio")
nanobind_add_module(_native STABLE_ABI
  native/bindings/decoding.cpp
  native/bindings/dense.cpp
  native/bindings/dicts.cpp
  native/bindings/features.cpp
  native/bindings/io.cpp
  native/bindings/module.cpp
  native/bindings/ops.cpp
  native/bindings/pack.cpp
  native/bindings/rows/arrays.cpp
  native/bindings/rows/endings.cpp
  native/bindings/rows/program.cpp
  native/bindings/rows/reader.cpp
  native/bindings/rows/steps.cpp
  native/bindings/shap.cpp
  native/bindings/tokens.cpp
  native/bindings/trees.cpp)
target_link_libraries(_native PRIVATE core)
install(TARGETS _native LIBRARY DESTINATION onnxtransform)

if(SANITIZE STREQUAL "thread")
  add_executable(threads fuzz/threads.cpp)
  target_link_libraries(threads PRIVATE core)
endif()
