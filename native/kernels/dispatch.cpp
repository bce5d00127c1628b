#include <vector>

#include "kernels/kernels.h"

namespace ot {

extern const Kernels kernels_baseline, kernels_avx2, kernels_avx2vnni, kernels_avx512,
    kernels_avx512vnni;

namespace {

std::vector<const Kernels*> Detect() {
  std::vector<const Kernels*> found;
#ifdef HAVE_X86_KERNELS
  // Every processor with AVX2 and FMA also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      if (__builtin_cpu_supports("avx512vnni")) found.push_back(&kernels_avx512vnni);
      found.push_back(&kernels_avx512);
    }
    if (__builtin_cpu_supports("avxvnni")) found.push_back(&kernels_avx2vnni);
    found.push_back(&kernels_avx2);
  }
#endif
  found.push_back(&kernels_baseline);
  return found;
}

}  // namespace

const Kernels* AvailableKernels(size_t rank) {
  static const std::vector<const Kernels*> available = Detect();
  return rank < available.size() ? available[rank] : nullptr;
}

}  // namespace ot
