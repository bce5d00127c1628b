// Compiled once per instruction set, with KERNEL_SET naming it.
#include "kernels/lookup.h"
#include "kernels/shap_kernels.h"
#include "platform/masks.h"

#define UNROLLED _Pragma("GCC unroll 16")

namespace ot {
namespace {

template <class T, bool Few>
void MarkRows(const RowTest* tests, size_t count, const uint32_t* members, const TestedRows rows,
              RowMask* edges) {
  using Values = typename Lanes<T>::Values;
  *edges = ~RowMask{0} >> (kMaskRows - rows.rows);
  RowMask* out = edges + 1;
  for (const RowTest* test = tests; test != tests + count; ++test, out += 2) {
    RowMask passes = 0;
    if (__builtin_expect(test->is_set, false)) {
      const uint32_t* own = members + test->members.first;
      for (size_t i = 0; i < test->members.count; ++i) passes |= rows.members[own[i]];
    } else {
      const T* plane = static_cast<const T*>(rows.planes) + test->plane * kMaskRows;
      const T threshold = sizeof(T) == 4 ? test->narrow : test->wide;
      if constexpr (Few) {
        UNROLLED for (size_t i = 0; i < kFewRows; ++i) passes |= RowMask{plane[i] > threshold} << i;
      } else {
        UNROLLED for (size_t i = 0; i < kMaskRows; i += Lanes<T>::kCount) {
          passes |= Above(Load<Values>(plane + i), threshold - Values{}) << i;
        }
      }
      passes |= rows.nans[test->plane] & -RowMask{test->nan_passes};
    }
    const RowMask tested = edges[test->before];
    const RowMask first = tested & (passes ^ -RowMask{test->passing_is_second});
    out[0] = first, out[1] = tested ^ first;
  }
}

template <class T>
void Mark(const RowTest* tests, size_t count, const uint32_t* members, const TestedRows& rows,
          RowMask* edges) {
  (rows.rows <= kFewRows ? MarkRows<T, true> : MarkRows<T, false>)(tests, count, members, rows,
                                                                   edges);
}

// The unit is a power of two, so it makes no difference whether its product is fused.
template <size_t Rows>
inline void FlushRows(float* __restrict recent, double* __restrict totals, double unit) {
  for (size_t i = 0; i < Rows; ++i) totals[i] += recent[i] * unit, recent[i] = 0;
}

void Flush(const uint32_t* slots, size_t count, const ShapSums& sums) {
  for (size_t i = 0; i < count; ++i) {
    const size_t at = slots[i] * kMaskRows;
    sums.rows <= kFewRows ? FlushRows<kFewRows>(sums.recent + at, sums.totals + at, sums.unit)
                          : FlushRows<kMaskRows>(sums.recent + at, sums.totals + at, sums.unit);
  }
}

// One pass over a tree, for `Vectors` vectors of rows from `first_row` on.
//
// The names are those of shap/tree_shap.h. On the way down, `x` holds the chance to reach the next
// node, times each point's weight. On the way up, it holds the mean of the subtree just left.
template <class Vector, size_t Vectors, size_t Points>
void IntegrateRows(const ShapTree& tree, const ShapPass& pass, const RowMask* edges,
                   const ShapSums& sums, size_t first_row, std::byte* stack) {
  constexpr size_t kCount = sizeof(Vector) / sizeof(float);
  struct alignas(64) Level {
    float known[8], slope[8];
    const ShapBranch* branch;
    bool awaits_second;
    alignas(64) Vector pull[Vectors];
    Vector reach[Points][Vectors], first_mean[Points][Vectors];
  };
  static_assert(sizeof(Level) <= kLevelBytes);
  const auto all = [](float value) { return value - Vector{}; };
  const float* const values = tree.values;
  const uint32_t class_bit = tree.class_bit;
  float* const recent = sums.recent + first_row;
  const uint8_t* bits = reinterpret_cast<const uint8_t*>(edges + 1) + first_row / 8;

  const auto prepare = [&](const ShapBranch& branch, Level& level) {
    using Few = std::conditional_t<(Points > 4 && kLanes > 4), EightFloats, FourFloats>;
    UNROLLED for (size_t i = 0; i < Points; i += sizeof(Few) / sizeof(float)) {
      const Few t = Load<Few>(pass.points + i), z = branch.before - Few{};
      const Few inverse = 1 / MultiplyAdd(t, 1 - z, z);
      Store(level.known + i, t * inverse), Store(level.slope + i, z * inverse * inverse);
    }
  };
  const auto pull = [&](const ShapBranch& branch, size_t v) {
    const Vector share = all(branch.share);
    return Where(bits, v * kCount, 1 - share,
                 Where(bits + sizeof(RowMask), v * kCount, -share, Vector{}));
  };
  const auto add = [&](const ShapBranch& branch, size_t v, Vector a, Vector b) {
    float* const to = recent + branch.slot * kMaskRows + v * kCount;
    Store(to, MultiplyAdd(a, b, Load<Vector>(to)));
  };
  const auto finish = [&](const ShapBranch& branch) {
    if (__builtin_expect(branch.flushes, false)) {
      const size_t at = branch.slot * kMaskRows;
      FlushRows<Vectors * kCount>(recent + at, sums.totals + first_row + at, sums.unit);
    }
  };

  Vector x[Points][Vectors];
  UNROLLED for (size_t q = 0; q < Points; ++q) {
    UNROLLED for (size_t v = 0; v < Vectors; ++v) x[q][v] = all(pass.weights[q]);
  }
  Level* const bottom = reinterpret_cast<Level*>(stack);
  Level* top = bottom;
  for (const ShapBranch* next = tree.branches;;) {
    const ShapBranch& branch = *next;
    prepare(branch, *top);
    // The compiler would keep these in registers, and broadcast them with the busy shuffle unit.
    asm("" : "+m"(top->known), "+m"(top->slope));
    if (branch.leaves == 2) {
      const float second = values[branch.second_leaf];
      const Vector gap = all(values[branch.first_leaf] - second);
      const Vector mean =
          MultiplyAdd(all(branch.share), gap, all(second - values[branch.reference]));
      UNROLLED for (size_t v = 0; v < Vectors; ++v) {
        const Vector pulled = pull(branch, v) * gap;
        Vector sum = x[0][v] * top->slope[0];
        UNROLLED for (size_t q = 1; q < Points; ++q) sum =
            MultiplyAdd(x[q][v], all(top->slope[q]), sum);
        UNROLLED for (size_t q = 0; q < Points; ++q) x[q][v] =
            MultiplyAdd(all(top->known[q]), pulled, mean);
        add(branch, v, pulled, sum);
      }
      finish(branch);
      ++next, bits += 2 * sizeof(RowMask);
    } else if (__builtin_expect(branch.classes & class_bit, true)) {
      top->branch = next, top->awaits_second = branch.leaves == 0;
      UNROLLED for (size_t v = 0; v < Vectors; ++v) {
        const Vector c = top->pull[v] = pull(branch, v);
        UNROLLED for (size_t q = 0; q < Points; ++q) {
          top->reach[q][v] = x[q][v];
          x[q][v] *= MultiplyAdd(all(top->known[q]), c, all(branch.share));
        }
      }
      ++top, ++next, bits += 2 * sizeof(RowMask);
      continue;
    } else {
      UNROLLED for (size_t q = 0; q < Points; ++q) {
        UNROLLED for (size_t v = 0; v < Vectors; ++v) x[q][v] = all(-values[branch.reference]);
      }
      next += branch.branches, bits += branch.branches * 2 * sizeof(RowMask);
    }

    for (;; --top) {
      if (top == bottom) return;
      Level& level = top[-1];
      const ShapBranch& parent = *level.branch;
      const Vector share = all(parent.share);
      if (level.awaits_second) {
        level.awaits_second = false;
        UNROLLED for (size_t v = 0; v < Vectors; ++v) {
          const Vector c = level.pull[v];
          UNROLLED for (size_t q = 0; q < Points; ++q) {
            level.first_mean[q][v] = x[q][v];
            x[q][v] = level.reach[q][v] * MultiplyAdd(all(level.known[q]), -c, 1 - share);
          }
        }
        break;
      }
      const auto rise = [&](auto gap_at, auto second_at) __attribute__((always_inline)) {
        UNROLLED for (size_t v = 0; v < Vectors; ++v) {
          const Vector c = level.pull[v];
          Vector sum;
          UNROLLED for (size_t q = 0; q < Points; ++q) {
            const Vector gap = gap_at(q, v), steep = level.reach[q][v] * level.slope[q];
            sum = q ? MultiplyAdd(steep, gap, sum) : steep * gap;
            x[q][v] = MultiplyAdd(MultiplyAdd(all(level.known[q]), c, share), gap, second_at(q, v));
          }
          add(parent, v, c, sum);
        }
      };
      if (parent.leaves) {
        const Vector second = all(values[parent.second_leaf] - values[parent.reference]);
        rise([&](size_t q, size_t v) { return x[q][v]; }, [&](size_t, size_t) { return second; });
      } else {
        rise([&](size_t q, size_t v) { return level.first_mean[q][v] - x[q][v]; },
             [&](size_t q, size_t v) { return x[q][v]; });
      }
      finish(parent);
    }
  }
}

// As many vectors of rows as the registers hold, and a whole number of bytes of a mask.
constexpr size_t VectorsFor(size_t points) {
  size_t vectors = kMaskRows / kLanes;
  while (vectors > 2 && vectors * points > kKeptVectors) vectors /= 2;
  return vectors;
}

template <size_t Points = 1>
void Integrate(const ShapTree& tree, const ShapPass& pass, const RowMask* edges,
               const ShapSums& sums, std::byte* stack) {
  if constexpr (Points < kPassPoints) {
    if (pass.count > Points) return Integrate<Points + 1>(tree, pass, edges, sums, stack);
  }
  if (sums.rows <= kFewRows)
    return IntegrateRows<FourFloats, 1, Points>(tree, pass, edges, sums, 0, stack);
  constexpr size_t kVectors = VectorsFor(Points);
  for (size_t row = 0; row < sums.rows; row += kVectors * kLanes) {
    IntegrateRows<Floats, kVectors, Points>(tree, pass, edges, sums, row, stack);
  }
}

void LookUp(const float* tables, size_t tests, const uint32_t* slots, size_t count,
            const RowMask* edges, const ShapSums& sums) {
  float* const recent = sums.recent;
  if (sums.rows <= kFewRows) {
    for (size_t row = 0; row < sums.rows; ++row) {
      size_t entry = 0;
      for (size_t i = 0; i < tests; ++i) entry |= (edges[1 + 2 * i] >> row & 1) << i;
      for (size_t i = 0; i < count; ++i)
        recent[slots[i] * kMaskRows + row] += tables[i << tests | entry];
    }
    return;
  }
  alignas(64) uint32_t entries[kMaskRows];
  Ints numbers[kMaskRows / kLanes] = {};
  for (size_t i = 0; i < tests; ++i) {
    const auto* bits = reinterpret_cast<const uint8_t*>(edges + 1 + 2 * i);
    UNROLLED for (size_t v = 0; v < kMaskRows / kLanes; ++v) {
      numbers[v] |= Where(bits, v * kLanes, (1 << i) + Ints{}, Ints{});
    }
  }
  UNROLLED for (size_t v = 0; v < kMaskRows / kLanes; ++v) Store(entries + v * kLanes, numbers[v]);
  WithLookup<float>(size_t{1} << tests, [&](auto lookup) {
    for (size_t i = 0; i < count; ++i) {
      float* __restrict const to = recent + slots[i] * kMaskRows;
      Floats found[kMaskRows / kLanes];
      UNROLLED for (size_t v = 0; v < kMaskRows / kLanes; ++v) {
        found[v] = lookup(tables + (i << tests), entries + v * kLanes);
      }
      UNROLLED for (size_t v = 0; v < kMaskRows / kLanes; ++v) {
        Store(to + v * kLanes, Load<Floats>(to + v * kLanes) + found[v]);
      }
    }
  });
}

}  // namespace

#define DEFINE_NAMED_KERNELS(name) \
  extern const ShapKernels shap_##name = {Mark<float>, Mark<double>, Integrate<>, LookUp, Flush}
#define DEFINE_KERNELS(name) DEFINE_NAMED_KERNELS(name)

DEFINE_KERNELS(KERNEL_SET);

}  // namespace ot
