// Which of the kernel sets in CMakeLists.txt this processor can run.
#include <vector>

#include "kernels/kernels.h"
#include "platform/platform.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace ot {

extern const Kernels kernels_baseline, kernels_avx2, kernels_avx2vnni, kernels_avx512,
    kernels_avx512vnni, kernels_dotprod;

namespace {

std::vector<const Kernels*> Detect() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      if (__builtin_cpu_supports("avx512vnni")) found.push_back(&kernels_avx512vnni);
      found.push_back(&kernels_avx512);
    }
    // Clang before 19 has no name for AVX-VNNI.
    unsigned features = 0, unused;
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    if (features & bit_AVXVNNI) found.push_back(&kernels_avx2vnni);
    found.push_back(&kernels_avx2);
  }
#elif defined(__aarch64__)
  if (platform::HasDotProduct()) found.push_back(&kernels_dotprod);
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
