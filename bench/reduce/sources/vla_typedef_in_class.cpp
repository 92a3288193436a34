// clang 19 crashes in code generation: a local class uses a variably modified type of its function.
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace image {
enum class Channel { red, green, blue };

double compute_norm(double x, double y) { return x * x + y * y; }

double sample_gradient(int width, int height, Channel channel) {
  typedef double Scanline[width];
  struct Sampler {
    void *pixels;
    double sample(int x) { return (*((Scanline *)pixels + 1))[x]; }
  };
  Sampler sampler{std::calloc(width * height, sizeof(double))};
  if (channel == Channel::red)
    std::memset(sampler.pixels, 1, width);
  double gradient = compute_norm(sampler.sample(1), sampler.sample(0));
  std::free(sampler.pixels);
  return gradient;
}
} // namespace image
