// Vectors of either float type, and exp and tanh on them to within two units in the last place.
#pragma once

#include "kernels/vector.h"

namespace ot {
namespace {

template <class T>
struct Real;

// ln 2 comes in two parts, of which the first has few enough bits for its products to be exact.
template <>
struct Real<float> {
  using Vector = Floats;
  using Bits = Unsigned;
  using Converted = double __attribute__((vector_size(8 * kLanes)));
  static constexpr int kMantissa = 23, kBias = 127, kTerms = 7;
  static constexpr float kLeast = -105, kGreatest = 89, kSaturated = 10;
  static constexpr float kRound = 0x1.8p23f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
};

template <>
struct Real<double> {
  using Vector = Doubles;
  using Bits = uint64_t __attribute__((vector_size(4 * kLanes)));
  using Converted = float __attribute__((vector_size(2 * kLanes)));
  static constexpr int kMantissa = 52, kBias = 1023, kTerms = 13;
  static constexpr double kLeast = -746, kGreatest = 710, kSaturated = 20;
  static constexpr double kRound = 0x1.8p52, kLn2High = 0x1.62e42feep-1;
  static constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
};

template <class T>
using Reals = typename Real<T>::Vector;
template <class T>
using BitsOf = typename Real<T>::Bits;
template <class T>
constexpr size_t kRealLanes = sizeof(Reals<T>) / sizeof(T);

template <class T>
inline Reals<T> All(T value) {
  return value - Reals<T>{};
}

// Adding kRound leaves the nearest integer in the low bits.
template <class T>
inline Reals<T> Nearest(Reals<T> x) {
  return x + Real<T>::kRound - Real<T>::kRound;
}

template <class T>
inline Reals<T> PowerOfTwo(Reals<T> whole) {
  const auto bits = __builtin_bit_cast(BitsOf<T>, whole + Real<T>::kRound);
  return __builtin_bit_cast(Reals<T>, (bits + Real<T>::kBias) << Real<T>::kMantissa);
}

constexpr double InverseFactorial(int n) { return n < 2 ? 1 : InverseFactorial(n - 1) / n; }

// exp(r) - 1 by Taylor's series, from the given term on.
template <class T, int Term = 1>
inline Reals<T> Series(Reals<T> r) {
  constexpr T kFactor = InverseFactorial(Term);
  if constexpr (Term == Real<T>::kTerms) {
    return kFactor * r;
  } else {
    return (Series<T, Term + 1>(r) + kFactor) * r;
  }
}

// exp(x) = 2^power * (1 + rest)
template <class T>
inline void Reduce(Reals<T> x, Reals<T>& power, Reals<T>& rest) {
  power = Nearest<T>(x * T(1.4426950408889634));
  rest = Series<T>(x - power * Real<T>::kLn2High - power * Real<T>::kLn2Low);
}

// It scales in two steps, so that a result may be subnormal or infinite.
template <class T>
inline Reals<T> Exponential(Reals<T> x) {
  x = x < Real<T>::kLeast ? All(Real<T>::kLeast) : x;
  x = x > Real<T>::kGreatest ? All(Real<T>::kGreatest) : x;
  Reals<T> power, rest;
  Reduce<T>(x, power, rest);
  const Reals<T> half = Nearest<T>(power * T(0.5));
  return (rest + 1) * PowerOfTwo<T>(half) * PowerOfTwo<T>(power - half);
}

template <class T>
inline Reals<T> HyperbolicTangent(Reals<T> x) {
  Reals<T> size = x < 0 ? -x : x, power, rest;
  size = size > Real<T>::kSaturated ? All(Real<T>::kSaturated) : size;
  Reduce<T>(size + size, power, rest);
  const Reals<T> scale = PowerOfTwo<T>(power), less_one = scale * rest + (scale - 1);
  const Reals<T> result = less_one / (less_one + 2);
  return x < 0 ? -result : result;
}

}  // namespace
}  // namespace ot
