"""How CUDA C++ and OpenCL C spell the few things in which they differ. The emitter writes only these macros."""

from __future__ import annotations

from typing import NamedTuple


class Dialect(NamedTuple):
    prelude: str
    takes_addresses: bool  # a pointer is a word, as any other argument; otherwise it is a buffer and an offset
    most_argument_bytes: int


CUDA = Dialect(
    """\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned int u32; typedef unsigned long long u64;
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define GLOBAL
#define LOCAL
#define PRIVATE
#define CONSTANT const
#define SHARED __shared__
#define TABLE __device__ const
#define ALIGNED __align__(16)
#define TEAM_NUMBER ((i64)blockIdx.x)
#define MEMBER ((i64)threadIdx.x)
#define BARRIER __syncthreads()
#define TRUNCATED(type, name, x) ((type)(x))
#define float_of_bits(x) __uint_as_float(x)
#define bits_of_float(x) __float_as_uint(x)
#define double_of_bits(x) __longlong_as_double((i64)(x))
#define bits_of_double(x) ((u64)__double_as_longlong(x))
#define exchange_u32(p, old, wanted) atomicCAS((u32*)(p), old, wanted)
#define exchange_u64(p, old, wanted) atomicCAS((u64*)(p), old, wanted)
#define add_i32(p, x) atomicAdd((i32*)(p), x)
#define add_i64(p, x) atomicAdd((u64*)(p), (u64)(x))
#define add_float(p, x) atomicAdd((float*)(p), x)
#define add_double(p, x) atomicAdd((double*)(p), x)
""",
    takes_addresses=True,
    most_argument_bytes=32764,
)

OPENCL = Dialect(
    """\
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define GLOBAL __global
#define LOCAL __local
#define PRIVATE __private
#define CONSTANT __constant
#define SHARED __local
#define TABLE __constant
#define ALIGNED __attribute__((aligned(16)))
#define TEAM_NUMBER ((i64)get_group_id(0))
#define MEMBER ((i64)get_local_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define TRUNCATED(type, name, x) convert_##name##_sat(x)
#define float_of_bits(x) as_float((u32)(x))
#define bits_of_float(x) as_uint(x)
#define double_of_bits(x) as_double((u64)(x))
#define bits_of_double(x) as_ulong(x)
#define exchange_u32(p, old, wanted) atomic_cmpxchg((volatile __global u32*)(p), (u32)(old), (u32)(wanted))
#define exchange_u64(p, old, wanted) atom_cmpxchg((volatile __global u64*)(p), (u64)(old), (u64)(wanted))
#define add_i32(p, x) atomic_add((volatile __global i32*)(p), x)
#define add_i64(p, x) atom_add((volatile __global i64*)(p), x)
#define ADD_BY_EXCHANGE(type, bits, p, x) { bits old, seen = *(volatile __global bits*)(p); \\
  do { old = seen; seen = exchange_##bits(p, old, bits_of_##type(type##_of_bits(old) + (x))); } while (seen != old); }
#define add_float(p, x) ADD_BY_EXCHANGE(float, u32, p, x)
#define add_double(p, x) ADD_BY_EXCHANGE(double, u64, p, x)
""",
    takes_addresses=False,
    most_argument_bytes=1024,  # the least that the standard allows
)

DIALECTS = {"cuda": CUDA, "opencl": OPENCL}
