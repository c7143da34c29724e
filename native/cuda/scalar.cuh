// The elementwise primitives, with the meaning that they have on the CPU.
#pragma once

#include <intrinsics.cuh>

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

// These only store values. Arithmetic on them is done in float32.
struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};

template <class A, class B>
constexpr bool is = false;
template <class A>
constexpr bool is<A, A> = true;
template <class T>
constexpr bool is_float = is<T, float32> || is<T, float64>;
template <class T>
constexpr bool is_signed = T(-1) < T(0);

template <class To, class From>
__device__ To bitcast(From x) {
  To result;
  memcpy(&result, &x, sizeof result);
  return result;
}

// The low bytes of `bits`.
template <class T>
__device__ T constant(int64 bits) {
  return bitcast<T>(bits);
}

#ifndef HAS_TO_BRAIN
__device__ inline uint16 to_brain(float x) {
  const uint32 bits = bitcast<uint32>(x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
#endif

// NaN becomes 0.
template <class To, class From>
__device__ To saturated(From x) {
  constexpr To most = To(~0ull >> (64 - 8 * sizeof(To) + is_signed<To>));
  constexpr To least = To(~most);
  return x != x ? To(0) : x >= From(most) ? most : x <= From(least) ? least : To(x);
}

template <class To, class From>
__device__ To cast(From x) {
  if constexpr (is<To, From>)
    return x;
  else if constexpr (is<From, float16>)
    return cast<To>(half_to_float(x.bits));
  else if constexpr (is<From, bfloat16>)
    return cast<To>(bitcast<float>(uint32(x.bits) << 16));
  else if constexpr (is<To, float16> && is<From, float64>)
    return {to_half(x)};
  else if constexpr (is<To, float16>)
    return {to_half(float(x))};
  else if constexpr (is<To, bfloat16>)
    return {to_brain(float(x))};
  else if constexpr (is_float<From> && !is_float<To> && !is<To, bool>)
    return saturated<To>(x);
  else
    return To(x);
}

// Integers wrap round, which C++ promises only of unsigned ones.
template <class T>
__device__ auto wrapping(T x) {
  if constexpr (is_float<T>)
    return x;
  else if constexpr (sizeof(T) == 8)
    return uint64(x);
  else
    return uint32(x);
}

namespace op {

template <class T>
__device__ T add(T a, T b) {
  return T(wrapping(a) + wrapping(b));
}
template <class T>
__device__ T sub(T a, T b) {
  return T(wrapping(a) - wrapping(b));
}
template <class T>
__device__ T mul(T a, T b) {
  return T(wrapping(a) * wrapping(b));
}
template <class T>
__device__ T div(T a, T b) {
  return a / b;
}
template <class T>
__device__ T negative(T x) {
  return T(-wrapping(x));
}
template <class T>
__device__ T where(bool holds, T a, T b) {
  return holds ? a : b;
}

// NaN wins, from either side.
template <class T>
__device__ T maximum(T a, T b) {
  return a < b || b != b ? b : a;
}
template <class T>
__device__ T minimum(T a, T b) {
  return b < a || b != b ? b : a;
}

template <class T>
__device__ bool less(T a, T b) {
  return a < b;
}
template <class T>
__device__ bool less_equal(T a, T b) {
  return a <= b;
}
template <class T>
__device__ bool equal(T a, T b) {
  return a == b;
}
template <class T>
__device__ bool not_equal(T a, T b) {
  return a != b;
}

template <class T>
__device__ T and_(T a, T b) {
  return T(a & b);
}
template <class T>
__device__ T or_(T a, T b) {
  return T(a | b);
}
template <class T>
__device__ T xor_(T a, T b) {
  return T(a ^ b);
}
template <class T>
__device__ T not_(T x) {
  return T(~x);
}
__device__ inline bool not_(bool x) { return !x; }
template <class T>
__device__ T shift_right(T a, T b) {
  return T(a >> b);
}

template <class T>
__device__ T abs(T x) {
  return x < T(0) ? negative(x) : x;
}
__device__ inline float abs(float x) { return ::fabsf(x); }
__device__ inline double abs(double x) { return ::fabs(x); }

template <class T>
__device__ T truncated_divide(T a, T b) {
  return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? negative(a) : T(a / b);
}
template <class T>
__device__ T truncated_mod(T a, T b) {
  return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
}
__device__ inline float truncated_mod(float a, float b) { return ::fmodf(a, b); }
__device__ inline double truncated_mod(double a, double b) { return ::fmod(a, b); }

__device__ inline float pow(float a, float b) { return ::powf(a, b); }
__device__ inline double pow(double a, double b) { return ::pow(a, b); }
__device__ inline float multiply_add(float a, float b, float c) { return ::fmaf(a, b, c); }
__device__ inline double multiply_add(double a, double b, double c) { return ::fma(a, b, c); }

#define FROM_LIBRARY(name)                                       \
  __device__ inline float name(float x) { return ::name##f(x); } \
  __device__ inline double name(double x) { return ::name(x); }
FROM_LIBRARY(floor)
FROM_LIBRARY(ceil)
FROM_LIBRARY(rint)
FROM_LIBRARY(sqrt)
FROM_LIBRARY(exp)
FROM_LIBRARY(log)
FROM_LIBRARY(sin)
FROM_LIBRARY(cos)
FROM_LIBRARY(tanh)
FROM_LIBRARY(erf)

} // namespace op
