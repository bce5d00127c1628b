// Vectors of either float type, and exp, log and tanh on them to within two units in the last
// place.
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
  static constexpr int kMantissa = 23, kBias = 127, kTerms = 7, kLastOdd = 11;
  static constexpr float kLeast = -105, kGreatest = 89, kSaturated = 10;
  static constexpr float kRound = 0x1.8p23f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
};

template <>
struct Real<double> {
  using Vector = Doubles;
  using Bits = uint64_t __attribute__((vector_size(4 * kLanes)));
  using Converted = float __attribute__((vector_size(2 * kLanes)));
  static constexpr int kMantissa = 52, kBias = 1023, kTerms = 13, kLastOdd = 23;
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

// 2 * (z / 3 + z^2 / 5 + ...), from the given divisor on.
template <class T, int Odd = 3>
inline Reals<T> OddSeries(Reals<T> z) {
  if constexpr (Odd == Real<T>::kLastOdd) {
    return T(2.0 / Odd) * z;
  } else {
    return (OddSeries<T, Odd + 2>(z) + T(2.0 / Odd)) * z;
  }
}

// With x = 2^power * (1 + f), log(1 + f) is twice the inverse hyperbolic tangent of f / (2 + f).
template <class T>
inline Reals<T> Logarithm(Reals<T> x) {
  using Bits = BitsOf<T>;
  constexpr int kMantissa = Real<T>::kMantissa;
  const auto bits_of = [](Reals<T> value) { return __builtin_bit_cast(Bits, value); };
  const auto real_of = [](Bits value) { return __builtin_bit_cast(Reals<T>, value); };
  // Scaling the small numbers up makes the subnormal ones normal.
  const auto is_small = x < T(0x1p-64);
  const Bits least = bits_of(All(T(0.7071067811865476))), rounding = bits_of(All(Real<T>::kRound));
  const Bits shifted = bits_of(is_small ? x * T(0x1p64) : x) + (bits_of(All(T{1})) - least);
  const Bits exponent = shifted >> kMantissa;
  const Reals<T> power = real_of(rounding + exponent) - (Real<T>::kRound + Real<T>::kBias) -
                         (is_small ? All(T{64}) : Reals<T>{});
  const Reals<T> f = real_of(shifted - (exponent << kMantissa) + least) - 1, s = f / (f + 2);
  const Reals<T> rest = f - s * (f - OddSeries<T>(s * s));
  const Reals<T> result = power * Real<T>::kLn2High + (rest + power * Real<T>::kLn2Low);
  const Reals<T> infinity = All(T(__builtin_inf())), nan = All(T(__builtin_nan("")));
  return x > 0 ? (x < infinity ? result : x) : (x == 0 ? -infinity : nan);
}

// log(1 + x), as the logarithm of the rounded sum, less the effect of that rounding.
template <class T>
inline Reals<T> LogarithmOfNext(Reals<T> x) {
  const Reals<T> sum = x + 1, error = (sum - 1 - x) / sum;
  return Logarithm<T>(sum) - (error == error ? error : Reals<T>{});
}

}  // namespace
}  // namespace ot
