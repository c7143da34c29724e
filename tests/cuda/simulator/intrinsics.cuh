// Stands in for NVRTC's built-ins, and for the header of this name, so that g++ takes the kernels.
#pragma once

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static
#define memcpy __builtin_memcpy

struct Coordinates {
  unsigned x, y;
};

extern "C" {
extern Coordinates threadIdx, blockIdx;
void __syncthreads();
unsigned long long exchange(unsigned long long bits, int distance);

#define UNARY(name)     \
  float name##f(float); \
  double name(double)
UNARY(fabs);
UNARY(floor);
UNARY(ceil);
UNARY(rint);
UNARY(sqrt);
UNARY(exp);
UNARY(log);
UNARY(sin);
UNARY(cos);
UNARY(tanh);
UNARY(erf);
float fmodf(float, float), powf(float, float), fmaf(float, float, float);
double fmod(double, double), pow(double, double), fma(double, double, double);
}

template <class T>
T __shfl_xor_sync(unsigned, T x, int distance) {
  unsigned long long bits = 0;
  memcpy(&bits, &x, sizeof x);
  bits = exchange(bits, distance);
  memcpy(&x, &bits, sizeof x);
  return x;
}

inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

template <class T>
unsigned short to_half(T x) {
  return __builtin_bit_cast(unsigned short, _Float16(x));
}

template <class Arguments>
void call(void (*kernel)(Arguments), const void *arguments) {
  kernel(*static_cast<const Arguments *>(arguments));
}

template <class Arguments>
constexpr long size_of_arguments(void (*)(Arguments)) {
  return sizeof(Arguments);
}
