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

#ifdef __x86_64__
// __builtin_cpu_supports needs a library that not every toolchain links, and may lack AVX-VNNI.
struct Cpuid {
  Cpuid(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d); }
  unsigned a = 0, b = 0, c = 0, d = 0;
};

bool HasAll(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// The kinds of register that the operating system saves when it switches threads.
constexpr unsigned kAvxRegisters = 0x06, kAvx512Registers = 0xe6;
unsigned SavedRegisters() {
  unsigned low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}
#endif

std::vector<const Kernels*> Detect() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  const Cpuid basic(1, 0), extended(7, 0);
  if (HasAll(basic.c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) &&
      HasAll(extended.b, bit_AVX2 | bit_BMI2) && HasAll(SavedRegisters(), kAvxRegisters)) {
    if (HasAll(extended.b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
        HasAll(SavedRegisters(), kAvx512Registers)) {
      if (extended.c & bit_AVX512VNNI) found.push_back(&kernels_avx512vnni);
      found.push_back(&kernels_avx512);
    }
    if (extended.a >= 1 && Cpuid(7, 1).a & bit_AVXVNNI) found.push_back(&kernels_avx2vnni);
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
