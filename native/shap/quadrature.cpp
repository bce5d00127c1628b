#include "shap/quadrature.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ot {

// With n players the integrand has degree n - 1, for which n / 2 points are exact. Its coefficients
// in Bernstein's basis are differences of means of leaves, so with q points the error is also below
// about exp(-2 q^2 / n) times the leaves' range. From 3 sqrt(n) + 1 points on, which is fewer for
// more than 40 players, that is less than a float's rounding.
size_t PointsFor(size_t players) {
  return std::min((players + 1) / 2, static_cast<size_t>(3 * std::sqrt(players)) + 2);
}

void AppendRule(size_t points, std::vector<ShapPass>& passes) {
  const size_t first = passes.size(), count = PassesFor(points);
  ShapPass unfilled{};
  std::ranges::fill(unfilled.points, 1);  // so that idle lanes never divide by zero
  passes.resize(first + count, unfilled);
  const double n = points;
  for (size_t i = 0; i < points; ++i) {
    // Newton's method finds a root of Legendre's polynomial, from a guess with two right digits.
    double x = std::cos(std::numbers::pi * (i + 0.75) / (n + 0.5)), slope = 0;
    for (int step = 0; step < 6; ++step) {
      double lower = 1, value = x;
      for (double k = 2; k <= n; ++k) {
        const double higher = ((2 * k - 1) * x * value - (k - 1) * lower) / k;
        lower = value, value = higher;
      }
      slope = n * (lower - x * value) / (1 - x * x);
      x -= value / slope;
    }
    ShapPass& pass = passes[first + i * count / points];
    pass.points[pass.count] = static_cast<float>((1 - x) / 2);
    pass.weights[pass.count++] = static_cast<float>(1 / ((1 - x * x) * slope * slope));
  }
}

}  // namespace ot
