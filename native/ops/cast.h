// Checked conversion of a run of numbers to a model input's element type.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "kernels/kernels.h"
#include "ops/number.h"

namespace ot {

enum class Fault { kNone, kNull, kFraction, kRange, kRounded };

struct Target {
  NumberType type;
  // For floats, the real type's limits: float16, bfloat16 and float8 travel as float32.
  int digits;
  double overflow;  // the smallest magnitude that rounds to no finite value
  bool has_infinity;
  bool has_fill;
  std::byte fill[8];  // what a null or NaN becomes
};

struct Run {
  const std::byte* data;
  ptrdiff_t stride;  // in bytes
  size_t count;
  const uint8_t* validity;  // Arrow's bitmap, or null
  size_t first_bit;
};

// The first value that was refused, and the first whole number that a float had to round.
struct RunReport {
  Fault fault = Fault::kNone;
  size_t fault_at = 0;
  bool rounded = false;
  size_t rounded_at = 0;
};

template <class T>
T LoadNumber(const std::byte* from) {
  if constexpr (std::is_same_v<T, bool>) {
    return *from != std::byte{0};
  } else {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }
}

template <class To, class From>
bool InIntegerRange(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<From>) {
    return value >= static_cast<From>(Limits::min()) &&
           value < static_cast<From>(Limits::max() / 2 + 1) * 2;
  } else {
    return std::cmp_greater_equal(+value, +Limits::min()) &&
           std::cmp_less_equal(+value, +Limits::max());
  }
}

// Whether `value` is a whole number, such as an ID or a time, with more bits than `digits`.
template <class From>
bool LosesDigits(From value, int digits) {
  uint64_t whole;
  if constexpr (std::is_floating_point_v<From>) {
    // Beyond its own precision every float is whole, whatever it stood for.
    constexpr From kExact = uint64_t{1} << std::numeric_limits<From>::digits;
    if (!(std::abs(value) <= kExact) || value != std::trunc(value)) return false;
    whole = static_cast<uint64_t>(std::abs(value));
  } else {
    whole = std::cmp_less(+value, 0) ? 0 - static_cast<uint64_t>(value) : value;
  }
  return static_cast<int>(std::bit_width(whole)) - std::countr_zero(whole) > digits;
}

template <class From, class To>
Fault CastOne(From value, bool null, const Target& target, To& out) {
  if constexpr (std::is_floating_point_v<From>) null = null || std::isnan(value);
  if (null) {
    if (!target.has_fill && !std::is_floating_point_v<To>) return Fault::kNull;
    out = target.has_fill ? LoadNumber<To>(target.fill) : std::numeric_limits<To>::quiet_NaN();
    return Fault::kNone;
  }
  if constexpr (std::is_floating_point_v<To>) {
    out = static_cast<To>(value);
    if (std::isinf(static_cast<double>(value))) {
      return target.has_infinity ? Fault::kNone : Fault::kRange;
    }
    if (std::abs(static_cast<double>(out)) >= target.overflow) return Fault::kRange;
    return LosesDigits(value, target.digits) ? Fault::kRounded : Fault::kNone;
  } else {
    if (!InIntegerRange<To>(value)) return Fault::kRange;
    if constexpr (std::is_floating_point_v<From>) {
      if (value != std::trunc(value)) return Fault::kFraction;
    }
    out = static_cast<To>(value);
    return Fault::kNone;
  }
}

// Converts contiguous values without branches. False means that one needs a closer look.
template <class From, class To>
bool CastQuickly(const std::byte* data, size_t count, const Target& target, To* out) {
  int doubtful = 0;
  if constexpr (std::is_floating_point_v<To>) {
    if (std::is_floating_point_v<From> && target.has_fill) return false;
    const To exact = std::min<To>(uint64_t{1} << target.digits, target.overflow);
    if constexpr (std::is_same_v<From, double> && std::is_same_v<To, float>) {
      return BestKernels().round_doubles(data, count, exact, out);
    }
    for (size_t i = 0; i < count; ++i) {
      out[i] = static_cast<To>(LoadNumber<From>(data + i * sizeof(From)));
      doubtful |= std::abs(out[i]) >= exact;
    }
  } else if constexpr (std::is_floating_point_v<From>) {
    return false;
  } else {
    for (size_t i = 0; i < count; ++i) {
      const From value = LoadNumber<From>(data + i * sizeof(From));
      out[i] = static_cast<To>(value);
      doubtful |= !InIntegerRange<To>(value);
    }
  }
  return !doubtful;
}

template <class From, class To>
RunReport CastRun(const Run& run, const Target& target, void* destination) {
  To* const out = static_cast<To*>(destination);
  const auto is_null = [&](size_t i) {
    const size_t bit = run.first_bit + i;
    return run.validity && !(run.validity[bit / 8] >> bit % 8 & 1);
  };
  const bool converted =
      run.stride == sizeof(From) && CastQuickly<From>(run.data, run.count, target, out);
  RunReport report;
  if (converted && !run.validity) return report;
  for (size_t i = 0; i < run.count; ++i) {
    const bool null = is_null(i);
    if (converted && !null) continue;
    const auto value = LoadNumber<From>(run.data + static_cast<ptrdiff_t>(i) * run.stride);
    const Fault fault = CastOne(value, null, target, out[i]);
    if (fault == Fault::kRounded) {
      if (!std::exchange(report.rounded, true)) report.rounded_at = i;
    } else if (fault != Fault::kNone) {
      report.fault = fault;
      report.fault_at = i;
      break;
    }
  }
  return report;
}

using CastFunction = RunReport (*)(const Run&, const Target&, void*);

inline CastFunction FindCast(NumberType from, NumberType to) {
  return WithType(from, [&]<class From>(From) {
    return WithType(to, []<class To>(To) -> CastFunction { return CastRun<From, To>; });
  });
}

}  // namespace ot
