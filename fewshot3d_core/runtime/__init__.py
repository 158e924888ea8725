"""Devices, threads, memory allocation and CUDA graphs: the speed optimizations."""
