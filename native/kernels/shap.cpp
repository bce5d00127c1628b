// Compiled once per instruction set, with KERNEL_SET naming it.
#include "kernels/lookup.h"
#include "kernels/shap_kernels.h"
#include "platform/masks.h"

#define UNROLLED _Pragma("GCC unroll 16")

namespace ot {
namespace {

template <class T, size_t Rows>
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
      UNROLLED for (size_t i = 0; i < Rows; i += Lanes<T>::kCount) {
        passes |= Above(Load<Values>(plane + i), threshold - Values{}) << i;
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
  (rows.rows <= kLanes ? MarkRows<T, kLanes> : MarkRows<T, kMaskRows>)(tests, count, members, rows,
                                                                       edges);
}

// The unit is a power of two, so it makes no difference whether its product is fused.
template <size_t Rows>
inline void FlushRows(float* recent, double* totals, double unit) {
  using Half = float __attribute__((vector_size(sizeof(Floats) / 2)));
  for (size_t i = 0; i < Rows; i += Lanes<double>::kCount) {
    const Doubles more = __builtin_convertvector(Load<Half>(recent + i), Doubles);
    Store(totals + i, Load<Doubles>(totals + i) + more * unit), Store(recent + i, Half{});
  }
}

void Flush(const uint32_t* slots, size_t count, const ShapSums& sums) {
  for (size_t i = 0; i < count; ++i) {
    const size_t at = slots[i] * kMaskRows;
    sums.rows <= kLanes ? FlushRows<kLanes>(sums.recent + at, sums.totals + at, sums.unit)
                        : FlushRows<kMaskRows>(sums.recent + at, sums.totals + at, sums.unit);
  }
}

// At each point, the chance that a branch's player is known there, and that chance's derivative.
struct Factors {
  float known[8], slope[8];
};

// One pass over a tree, for `Vectors` vectors of rows from `first_row` on.
//
// The names are those of shap/tree_shap.h. On the way down, `x` holds the chance to reach the next
// node, times each point's weight. On the way up, it holds the mean of the subtree just left.
template <size_t Vectors, size_t Points>
void IntegrateRows(const ShapTree& tree, const ShapPass& pass, const RowMask* edges,
                   const ShapSums& sums, size_t first_row, std::byte* stack) {
  struct alignas(64) Level {
    Factors repeated;  // filled only if the player has an edge above
    const Factors* factors;
    const ShapBranch* branch;
    bool awaits_second;
    alignas(64) Floats pull[Vectors];
    Floats reach[Points][Vectors], first_mean[Points][Vectors];
  };
  static_assert(sizeof(Level) <= kLevelBytes);
  const auto all = [](float value) { return value - Floats{}; };
  const float* const values = tree.values;
  const uint32_t class_bit = tree.class_bit;
  float* const recent = sums.recent + first_row;
  const uint8_t* bits = reinterpret_cast<const uint8_t*>(edges + 1) + first_row / 8;

  const auto fill = [&](Factors& factors, float before) {
    using Few = std::conditional_t<(Points > 4 && kLanes > 4), EightFloats, FourFloats>;
    UNROLLED for (size_t i = 0; i < Points; i += sizeof(Few) / sizeof(float)) {
      const Few t = Load<Few>(pass.points + i), z = before - Few{};
      const Few inverse = 1 / MultiplyAdd(t, 1 - z, z);
      Store(factors.known + i, t * inverse), Store(factors.slope + i, z * inverse * inverse);
    }
  };
  // Most branches are the first of their player on the path, and these need no division.
  Factors fresh;
  fill(fresh, 1);
  const auto pull = [&](const ShapBranch& branch, size_t v) {
    const Floats share = all(branch.share);
    return Where(bits, v * kLanes, 1 - share,
                 Where(bits + sizeof(RowMask), v * kLanes, -share, Floats{}));
  };
  const auto add = [&](const ShapBranch& branch, size_t v, Floats a, Floats b) {
    float* const to = recent + branch.slot * kMaskRows + v * kLanes;
    Store(to, MultiplyAdd(a, b, Load<Floats>(to)));
  };
  const auto finish = [&](const ShapBranch& branch) {
    if (__builtin_expect(branch.flushes, false)) {
      const size_t at = branch.slot * kMaskRows;
      FlushRows<Vectors * kLanes>(recent + at, sums.totals + first_row + at, sums.unit);
    }
  };

  Floats x[Points][Vectors];
  UNROLLED for (size_t q = 0; q < Points; ++q) {
    UNROLLED for (size_t v = 0; v < Vectors; ++v) x[q][v] = all(pass.weights[q]);
  }
  Level* const bottom = reinterpret_cast<Level*>(stack);
  Level* top = bottom;
  for (const ShapBranch* next = tree.branches;;) {
    const ShapBranch& branch = *next;
    const Factors* own = &fresh;
    if (branch.before != 1) fill(top->repeated, branch.before), own = &top->repeated;
    // The compiler would keep them in registers, and broadcast them with the busy shuffle unit.
    asm("" : "+r"(own));
    if (branch.leaves == 2) {
      const float second = values[branch.second_leaf];
      const Floats gap = all(values[branch.first_leaf] - second);
      const Floats mean =
          MultiplyAdd(all(branch.share), gap, all(second - values[branch.reference]));
      UNROLLED for (size_t v = 0; v < Vectors; ++v) {
        const Floats pulled = pull(branch, v) * gap;
        Floats sum = x[0][v] * own->slope[0];
        UNROLLED for (size_t q = 1; q < Points; ++q) sum =
            MultiplyAdd(x[q][v], all(own->slope[q]), sum);
        UNROLLED for (size_t q = 0; q < Points; ++q) x[q][v] =
            MultiplyAdd(all(own->known[q]), pulled, mean);
        add(branch, v, pulled, sum);
      }
      finish(branch);
      ++next, bits += 2 * sizeof(RowMask);
    } else if (__builtin_expect(branch.classes & class_bit, true)) {
      top->branch = next, top->factors = own, top->awaits_second = branch.leaves == 0;
      UNROLLED for (size_t v = 0; v < Vectors; ++v) {
        const Floats c = top->pull[v] = pull(branch, v);
        UNROLLED for (size_t q = 0; q < Points; ++q) {
          top->reach[q][v] = x[q][v];
          x[q][v] *= MultiplyAdd(all(own->known[q]), c, all(branch.share));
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
      const Factors& above = *level.factors;
      const Floats share = all(parent.share);
      if (level.awaits_second) {
        level.awaits_second = false;
        UNROLLED for (size_t v = 0; v < Vectors; ++v) {
          const Floats c = level.pull[v];
          UNROLLED for (size_t q = 0; q < Points; ++q) {
            level.first_mean[q][v] = x[q][v];
            x[q][v] = level.reach[q][v] * MultiplyAdd(all(above.known[q]), -c, 1 - share);
          }
        }
        break;
      }
      const auto rise = [&](auto gap_at, auto second_at) __attribute__((always_inline)) {
        UNROLLED for (size_t v = 0; v < Vectors; ++v) {
          const Floats c = level.pull[v];
          Floats sum;
          UNROLLED for (size_t q = 0; q < Points; ++q) {
            const Floats gap = gap_at(q, v), steep = level.reach[q][v] * above.slope[q];
            sum = q ? MultiplyAdd(steep, gap, sum) : steep * gap;
            x[q][v] = MultiplyAdd(MultiplyAdd(all(above.known[q]), c, share), gap, second_at(q, v));
          }
          add(parent, v, c, sum);
        }
      };
      if (parent.leaves) {
        const Floats second = all(values[parent.second_leaf] - values[parent.reference]);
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
  if (sums.rows <= kLanes) return IntegrateRows<1, Points>(tree, pass, edges, sums, 0, stack);
  constexpr size_t kVectors = VectorsFor(Points);
  for (size_t row = 0; row < sums.rows; row += kVectors * kLanes) {
    IntegrateRows<kVectors, Points>(tree, pass, edges, sums, row, stack);
  }
}

template <size_t Vectors>
void LookUpRows(const float* tables, size_t tests, const uint32_t* slots, size_t count,
                const RowMask* edges, const ShapSums& sums) {
  float* const recent = sums.recent;
  alignas(64) uint32_t entries[Vectors * kLanes];
  Ints numbers[Vectors] = {};
  for (size_t i = 0; i < tests; ++i) {
    const auto* bits = reinterpret_cast<const uint8_t*>(edges + 1 + 2 * i);
    UNROLLED for (size_t v = 0; v < Vectors; ++v) {
      numbers[v] |= Where(bits, v * kLanes, (1 << i) + Ints{}, Ints{});
    }
  }
  UNROLLED for (size_t v = 0; v < Vectors; ++v) Store(entries + v * kLanes, numbers[v]);
  WithLookup<float>(size_t{1} << tests, [&](auto lookup) {
    for (size_t i = 0; i < count; ++i) {
      float* __restrict const to = recent + slots[i] * kMaskRows;
      Floats found[Vectors];
      UNROLLED for (size_t v = 0; v < Vectors; ++v) {
        found[v] = lookup(tables + (i << tests), entries + v * kLanes);
      }
      UNROLLED for (size_t v = 0; v < Vectors; ++v) {
        Store(to + v * kLanes, Load<Floats>(to + v * kLanes) + found[v]);
      }
    }
  });
}

void LookUp(const float* tables, size_t tests, const uint32_t* slots, size_t count,
            const RowMask* edges, const ShapSums& sums) {
  (sums.rows <= kLanes ? LookUpRows<1> : LookUpRows<kMaskRows / kLanes>)(tables, tests, slots,
                                                                         count, edges, sums);
}

}  // namespace

#define DEFINE_NAMED_KERNELS(name)                                                \
  extern const ShapKernels shap_##name = {kLanes,      Mark<float>, Mark<double>, \
                                          Integrate<>, LookUp,      Flush}
#define DEFINE_KERNELS(name) DEFINE_NAMED_KERNELS(name)

DEFINE_KERNELS(KERNEL_SET);

}  // namespace ot
