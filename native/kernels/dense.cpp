// Compiled once per instruction set, with KERNEL_SET naming it.
#include "kernels/dense_kernels.h"
#include "kernels/reals.h"

namespace ot {
namespace {

constexpr size_t kLineBytes = 64, kPrefetchedBytes = 4096;

// A prefetch may aim past the end of an array, where a pointer may not.
inline void Prefetch(const void* base, size_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes));
}

// A number is inside if clamping leaves its bits as they are.
template <class T, bool TakesNan, class Use>
inline bool ScanFor(const void* values, size_t count, Interval<T> interval, Use use) {
  const auto* bytes = static_cast<const std::byte*>(values);
  const Reals<T> least = All(interval.least), greatest = All(interval.greatest);
  BitsOf<T> changed = {};
  const auto take = [&](size_t i, Reals<T> x) {
    Reals<T> clamped = TakesNan ? (x < least ? least : x) : (x >= least ? x : least);
    clamped = clamped > greatest ? greatest : clamped;
    changed |= __builtin_bit_cast(BitsOf<T>, clamped) ^ __builtin_bit_cast(BitsOf<T>, x);
    use(i, x);
  };
  size_t i = 0;
#pragma GCC unroll 2
  for (; i + kRealLanes<T> <= count; i += kRealLanes<T>) {
    take(i, Load<Reals<T>>(bytes + i * sizeof(T)));
  }
  if (i < count) {
    Reals<T> last = All(Load<T>(bytes + i * sizeof(T)));
    for (size_t j = 1; i + j < count; ++j) last[j] = Load<T>(bytes + (i + j) * sizeof(T));
    take(i, last);
  }
  return !Fold(__builtin_bit_cast(Unsigned, changed), [](auto a, auto b) { return a | b; });
}

template <class T, class Use>
inline bool Scan(const void* values, size_t count, Interval<T> interval, Use use) {
  if (interval.least > interval.greatest) return false;
  return interval.takes_nan ? ScanFor<T, true>(values, count, interval, use)
                            : ScanFor<T, false>(values, count, interval, use);
}

template <class T>
bool Inside(const void* values, size_t count, Interval<T> interval) {
  return Scan(values, count, interval, [](size_t, Reals<T>) {});
}

template <class T>
bool Read(const void* values, size_t rows, Interval<T> interval, T offset, const void* next,
          T* out) {
  const bool inside = Scan(values, rows, interval, [=](size_t i, Reals<T> x) {
    Prefetch(next, i * sizeof(T));
    Store(out + i, x + offset);
  });
  for (size_t i = rows + -rows % kRealLanes<T>; i % kPaddedRows; i += kRealLanes<T>) {
    Store(out + i, Reals<T>{});
  }
  return inside;
}

template <class T>
bool Weigh(const void* values, size_t rows, Interval<T> interval, T offset, const void* next,
           T weight, T* sums) {
  return Scan(values, rows, interval, [=](size_t i, Reals<T> x) {
    Prefetch(next, i * sizeof(T));
    Store(sums + i, (x + offset) * weight + Load<Reals<T>>(sums + i));
  });
}

template <class T>
void Convert(const void* values, size_t rows, typename TileKernels<T>::Other* out) {
  const auto* bytes = static_cast<const std::byte*>(values);
  size_t i = 0;
  for (; i + kRealLanes<T> <= rows; i += kRealLanes<T>) {
    const auto converted =
        __builtin_convertvector(Load<Reals<T>>(bytes + i * sizeof(T)), typename Real<T>::Converted);
    __builtin_memcpy(out + i, &converted, sizeof converted);
  }
  for (; i < rows; ++i) out[i] = Load<T>(bytes + i * sizeof(T));
}

// The lanes of `a` and `b` in turn, from `First` on.
template <size_t First, class Vector, size_t... Lane>
inline Vector Interleaved(Vector a, Vector b, std::index_sequence<Lane...>) {
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * sizeof...(Lane))...);
}

template <class T>
inline void TransposeVectors(const std::byte* in, ptrdiff_t row_bytes, T* out, size_t stride) {
  constexpr size_t kSide = kRealLanes<T>;
  constexpr auto kAll = std::make_index_sequence<kSide>();
  Reals<T> lines[kSide], next[kSide];
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i) lines[i] = Load<Reals<T>>(in + ptrdiff_t(i) * row_bytes);
#pragma GCC unroll 4
  for (size_t round = 1; round < kSide; round *= 2) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kSide / 2; ++i) {
      next[2 * i] = Interleaved<0>(lines[i], lines[i + kSide / 2], kAll);
      next[2 * i + 1] = Interleaved<kSide / 2>(lines[i], lines[i + kSide / 2], kAll);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kSide; ++i) lines[i] = next[i];
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i) Store(out + i * stride, lines[i]);
}

template <class T>
void TransposeRows(const std::byte* values, ptrdiff_t row_bytes, size_t rows, size_t columns,
                   Tile<T> out) {
  constexpr size_t kSide = kRealLanes<T>;
  const size_t bytes = columns * sizeof(T);
  // The next call takes what follows in each row, but few columns leave little of that.
  const size_t ahead = size_t(row_bytes) < 2 * bytes ? kPrefetchedBytes : bytes + kLineBytes - 1;
  size_t row = 0;
  for (; columns >= kSide && rows >= kSide && row < rows; row += kSide) {
    row = Min(row, rows - kSide);  // the last squares may overlap
    const std::byte* in = values + ptrdiff_t(row) * row_bytes;
    for (size_t i = 0; i < kSide; ++i) {
      for (size_t at = 0; at < bytes; at += kLineBytes) {
        Prefetch(in + ptrdiff_t(i) * row_bytes, ahead + at);
      }
    }
    for (size_t next = 0; next < columns; next += kSide) {
      const size_t column = Min(next, columns - kSide);
      TransposeVectors(in + column * sizeof(T), row_bytes, out.data + column * out.stride + row,
                       out.stride);
    }
  }
  for (; row < rows; ++row) {
    const std::byte* in = values + ptrdiff_t(row) * row_bytes;
    for (size_t j = 0; j < columns; ++j) {
      out.data[j * out.stride + row] = Load<T>(in + j * sizeof(T));
    }
  }
}

template <class T>
void Map(Function function, T operand, T low, T high, const T* in, size_t rows, T* out) {
  using Vector = Reals<T>;
  const Vector constant = All(operand), zero = {}, one = All(T{1});
  const auto each = [=](auto compute) {
#pragma GCC unroll 2
    for (size_t i = 0; i < rows; i += kRealLanes<T>) Store(out + i, compute(Load<Vector>(in + i)));
  };
  const auto tested = [=](Vector found, auto other) {
    if (low != low) return each([=](Vector x) { return x != x ? found : other(x); });
    each([=](Vector x) { return x >= low ? (x <= high ? found : other(x)) : other(x); });
  };
  switch (function) {
    case Function::kAdd:
      return each([=](Vector x) { return x + constant; });
    case Function::kMultiply:
      return each([=](Vector x) { return x * constant; });
    case Function::kDivide:
      return each([=](Vector x) { return x / constant; });
    case Function::kReplace:
      return tested(constant, [](Vector x) { return x; });
    case Function::kIndicate:
      return tested(one, [=](Vector) { return zero; });
    case Function::kRound:
      return each([](Vector x) {
        return __builtin_convertvector(__builtin_convertvector(x, typename Real<T>::Converted),
                                       Vector);
      });
    case Function::kLog:
      return each([](Vector x) { return Logarithm<T>(x); });
    case Function::kLogOfNext:
      return each([](Vector x) { return LogarithmOfNext<T>(x); });
    case Function::kSubtractFrom:
      return each([=](Vector x) { return constant - x; });
    case Function::kGreater:
      return each([=](Vector x) { return x > constant ? one : zero; });
    case Function::kReciprocal:
      return each([=](Vector x) { return one / x; });
    case Function::kExp:
      return each([](Vector x) { return Exponential<T>(x); });
    case Function::kTanh:
      return each([](Vector x) { return HyperbolicTangent<T>(x); });
    default:
      return each([=](Vector x) { return x < 0 ? zero : x; });
  }
}

// The columns of the result from `first` on, for a few vectors of rows.
template <class T, size_t Columns, size_t Vectors>
void MultiplyBlock(const Product<T>& product, size_t first, Tile<T> in, Tile<T> out) {
  constexpr size_t kSide = kRealLanes<T>;
  const size_t stride = product.weight_stride, depth = product.depth;
  const T *weights = product.weights + first * stride, *biases = product.biases;
  const Reals<T> floor = All(product.relu ? T{0} : T(-__builtin_inf()));
  Reals<T> sums[Columns][Vectors] = {};
  for (size_t k = 0; k < depth; ++k) {
    Reals<T> values[Vectors];
#pragma GCC unroll 4
    for (size_t v = 0; v < Vectors; ++v) {
      values[v] = Load<Reals<T>>(in.data + k * in.stride + v * kSide);
    }
#pragma GCC unroll 6
    for (size_t j = 0; j < Columns; ++j) {
      const Reals<T> weight = All(weights[j * stride + k]);
#pragma GCC unroll 4
      for (size_t v = 0; v < Vectors; ++v) sums[j][v] += weight * values[v];
    }
  }
#pragma GCC unroll 6
  for (size_t j = 0; j < Columns; ++j) {
#pragma GCC unroll 4
    for (size_t v = 0; v < Vectors; ++v) {
      T* to = out.data + (first + j) * out.stride + v * kSide;
      const Reals<T> sum = sums[j][v] + (biases ? All(biases[first + j]) : Load<Reals<T>>(to));
      Store(to, sum < floor ? floor : sum);
    }
  }
}

template <class T, size_t Vectors>
void MultiplyVectors(const Product<T>& product, Tile<T> in, size_t row, Tile<T> out) {
  in.data += row, out.data += row;
  size_t j = 0;
  for (; j + kTileRows <= product.width; j += kTileRows) {
    MultiplyBlock<T, kTileRows, Vectors>(product, j, in, out);
  }
  for (; j + 2 <= product.width; j += 2) MultiplyBlock<T, 2, Vectors>(product, j, in, out);
  if (j < product.width) MultiplyBlock<T, 1, Vectors>(product, j, in, out);
}

template <class T>
void MultiplyTile(const Product<T>& product, Tile<T> in, size_t rows, Tile<T> out) {
  size_t row = 0;
  for (constexpr size_t kStep = kTileVectors * kRealLanes<T>; row + kStep <= rows; row += kStep) {
    MultiplyVectors<T, kTileVectors>(product, in, row, out);
  }
  for (; row < rows; row += kRealLanes<T>) MultiplyVectors<T, 1>(product, in, row, out);
}

template <class T>
void Softmax(Tile<T> in, size_t columns, size_t rows, Tile<T> out) {
  for (size_t i = 0; i < rows; i += kRealLanes<T>) {
    const auto at = [=](Tile<T> tile, size_t j) { return tile.data + j * tile.stride + i; };
    Reals<T> largest = Load<Reals<T>>(at(in, 0)), sum = {};
    for (size_t j = 1; j < columns; ++j) largest = Larger(largest, Load<Reals<T>>(at(in, j)));
    for (size_t j = 0; j < columns; ++j) {
      const Reals<T> power = Exponential<T>(Load<Reals<T>>(at(in, j)) - largest);
      Store(at(out, j), power);
      sum += power;
    }
    for (size_t j = 0; j < columns; ++j) Store(at(out, j), Load<Reals<T>>(at(out, j)) / sum);
  }
}

template <class T>
void FindBest(Tile<T> in, size_t columns, size_t rows, T* out) {
  for (size_t i = 0; i < rows; i += kRealLanes<T>) {
    Reals<T> largest = Load<Reals<T>>(in.data + i), best = {};
    for (size_t j = 1; j < columns; ++j) {
      const Reals<T> x = Load<Reals<T>>(in.data + j * in.stride + i);
      best = x > largest ? All(static_cast<T>(j)) : best;
      largest = Larger(largest, x);
    }
    Store(out + i, best);
  }
}

template <class T>
constexpr TileKernels<T> kTileKernels = {Inside<T>,       Read<T>,          Weigh<T>,
                                         Convert<T>,      TransposeRows<T>, Map<T>,
                                         MultiplyTile<T>, Softmax<T>,       FindBest<T>};

}  // namespace

#define DEFINE_NAMED_KERNELS(name) \
  extern const DenseKernels dense_##name = {kTileKernels<float>, kTileKernels<double>}
#define DEFINE_KERNELS(name) DEFINE_NAMED_KERNELS(name)

DEFINE_KERNELS(KERNEL_SET);

}  // namespace ot
